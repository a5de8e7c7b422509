package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart has no background, so its colors are mid-tones that read on white
// and on near-black.
const (
	inkColor  = "#727c88"
	oursColor = "#2f7fe0"
	peerColor = "#959da7"
)

// Positions in a chart, in pixels.
const (
	chartWidth = 720
	chartTop   = 40
	barLeft    = 320
	barLongest = 320
	barPitch   = 16
	rowGap     = 12
)

// A canvas collects the elements of a chart.
type canvas struct{ strings.Builder }

func (c *canvas) text(x, y int, attrs, s string) {
	fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attrs, html.EscapeString(s))
}

// svg adds the title, and returns the whole file.
func (c *canvas) svg(title string, height int) string {
	c.text(8, 22, `font-size="16" font-weight="bold"`, title)
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill=%q>
<title>%s</title>
%s</svg>
`, chartWidth, height, inkColor, html.EscapeString(title), c.String())
}

// look returns the color of an entry's mark, and the attributes of its label.
func (e entry) look() (color, style string) {
	if e.role == roleOurs {
		return oursColor, `font-size="12" font-weight="bold" fill="` + oursColor + `"`
	}
	return peerColor, `font-size="12"`
}

// svg draws a bar for each figure, from zero and on one linear scale.
func (r result) svg() string {
	if r.scatter {
		return r.scatterSVG()
	}
	var longest float64
	for _, o := range r.outcomes {
		longest = max(longest, slices.Max(o.figures))
	}
	var c canvas
	y := chartTop
	for _, o := range r.outcomes {
		c.text(8, y+11, `font-weight="bold"`, o.label)
		for i, e := range o.entries {
			color, style := e.look()
			length := 1
			if o.figures[i] > 0 {
				length = max(1, int(barLongest*o.figures[i]/longest))
			}
			c.text(barLeft-8, y+11, style+` text-anchor="end"`, e.name)
			fmt.Fprintf(&c, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=%q/>\n", barLeft, y+1, length, barPitch-4, color)
			c.text(barLeft+length+6, y+11, style, o.unit.format(o.figures[i]))
			y += barPitch
		}
		y += rowGap
	}
	return c.svg(r.title, y)
}
