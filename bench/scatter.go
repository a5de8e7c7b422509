package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// The edges of a scatter chart's plot, in pixels.
const (
	plotLeft, plotRight = 70, 690
	plotTop, plotBottom = 50, 290
	middle              = (plotLeft + plotRight) / 2
	labelPitch          = 15
)

// A point is a contender's mean percentages.
type point struct {
	entry
	used, refused float64
}

// points reads rows that come in pairs: quota used, and then calls refused.
func (r result) points() []point {
	var points []point
	loads := float64(len(r.outcomes) / 2)
	for j, e := range r.outcomes[0].entries {
		p := point{entry: e}
		for pair := range slices.Chunk(r.outcomes, 2) {
			p.used += pair[0].figures[j] / loads
			p.refused += pair[1].figures[j] / loads
		}
		points = append(points, p)
	}
	slices.SortStableFunc(points, func(a, b point) int { return cmp.Compare(b.used, a.used) })
	return points
}

// scatterSVG draws quota used against calls refused. The best place is the top left.
func (r result) scatterSVG() string {
	points := r.points()
	leastUsed, mostRefused := 10*math.Floor(points[len(points)-1].used/10-0.1), 5.0
	for _, p := range points {
		mostRefused = max(mostRefused, 5*math.Ceil(p.refused/5))
	}
	x := func(refused float64) int { return plotLeft + int(refused/mostRefused*(plotRight-plotLeft)) }
	y := func(used float64) int { return plotTop + int((100-used)/(100-leastUsed)*(plotBottom-plotTop)) }

	var c canvas
	for i := range 6 {
		refused, used := mostRefused*float64(i)/5, 100-(100-leastUsed)*float64(i)/5
		fmt.Fprintf(&c, "<path d=\"M%d %dV%dM%d %dH%d\" stroke=%q opacity=\"0.25\"/>\n",
			x(refused), plotTop, plotBottom, plotLeft, y(used), plotRight, peerColor)
		c.text(x(refused), plotBottom+18, `text-anchor="middle"`, fmt.Sprint(refused, "%"))
		c.text(plotLeft-10, y(used)+4, `text-anchor="end"`, fmt.Sprint(used, "%"))
	}
	c.text(middle, plotBottom+38, `text-anchor="middle"`, "Calls refused")
	c.text(-(plotTop+plotBottom)/2, 18, `text-anchor="middle" transform="rotate(-90)"`, "Quota used")

	// Labels go down the page in turn. Those of the right half form a column, below
	// and to the left of all its points, so that none covers a point.
	labelY, column := 0, plotRight
	for _, p := range points {
		if x(p.refused) > middle {
			column = min(column, x(p.refused)-14)
		}
	}
	for _, p := range points {
		color, style := p.look()
		px, py := x(p.refused), y(p.used)
		labelX := px + 14
		if labelY = max(py+4, labelY+labelPitch); px > middle {
			labelX, labelY, style = column, max(labelY, py+labelPitch+8), style+` text-anchor="end"`
		}
		fmt.Fprintf(&c, "<path d=\"M%d %dL%d %d\" stroke=%q/><circle cx=\"%[1]d\" cy=\"%[2]d\" r=\"5\" fill=%[5]q/>\n", px, py, labelX, labelY-4, color)
		c.text(labelX, labelY, style, fmt.Sprintf("%s: %.1f%% used, %.1f%% refused", p.name, p.used, p.refused))
	}
	return c.svg(r.title, plotBottom+50)
}
