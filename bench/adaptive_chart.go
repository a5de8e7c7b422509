package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/upstream"
)

// movingLimitSVG draws the rate of a pool beside a limit that halves, then rises fourfold.
func movingLimitSVG() string {
	const limit, top = 100, 300
	var limits []float64
	rates := exactly(func() (rates []float64) {
		s := upstream.New(upstream.Named("moving limit"), limit, 100*time.Millisecond, 9900)
		endless(s, 0, 10).watch(context.Background(), time.Second, func(stats sluice.Stats) bool {
			rates = append(rates, stats.Rate)
			now := time.Duration(len(rates)) * time.Second
			limits = append(limits, s.LimitAt(now))
			return now < upstream.Length
		})
		return rates
	})(0)

	x := func(second int) int { return plotLeft + second*(plotRight-plotLeft)/len(rates) }
	y := func(rate float64) int { return plotBottom - int(min(rate, top)/top*(plotBottom-plotTop)) }
	var c canvas
	for rate := 0.0; rate <= top; rate += limit {
		fmt.Fprintf(&c, "<path d=\"M%d %dH%d\" stroke=%q opacity=\"0.25\"/>\n", plotLeft, y(rate), plotRight, peerColor)
		c.text(plotLeft-10, y(rate)+4, `text-anchor="end"`, fmt.Sprint(rate, "/s"))
	}
	for minute := 0; minute <= 10; minute += 2 {
		c.text(x(60*minute), plotBottom+18, `text-anchor="middle"`, fmt.Sprint(minute, " min"))
	}
	line := func(values []float64, color string, labelY int, label string) {
		fmt.Fprintf(&c, `<polyline fill="none" stroke-width="2" stroke=%q points="`, color)
		for i, v := range values {
			fmt.Fprintf(&c, "%d,%d ", x(i+1), y(v))
		}
		c.WriteString("\"/>\n")
		c.text(x(70), labelY, `font-weight="bold" fill="`+color+`"`, label)
	}
	line(limits, peerColor, plotTop+44, "The server's hidden limit")
	line(rates, oursColor, plotTop+24, "The pool's rate, under a ceiling of 1,000/s")
	return c.svg("Following a limit that moves", plotBottom+30)
}
