package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	column    = 100 * time.Millisecond
	perSecond = int(time.Second / column)
	seconds   = 5
	rowFormat = "%-18s%s%8v%8v%11v\n"
)

// An outcome is the requests that got through, column by column.
type outcome struct {
	counts   [seconds * perSecond]int
	maxDelay time.Duration
}

func (o *outcome) add(at, delay time.Duration) {
	o.counts[min(int(at/column), len(o.counts)-1)]++
	o.maxDelay = max(o.maxDelay, delay)
}

func drawHeading(out io.Writer, name string) {
	var axis strings.Builder
	for s := range seconds {
		fmt.Fprintf(&axis, "%-*s", perSecond, fmt.Sprintf("|%d s", s))
	}
	fmt.Fprintf(out, "\n"+rowFormat, name, axis.String(), "total", "peak/s", "max delay")
}

// draw prints the outcome as a row of bars, in which a count of full is the tallest.
func (o *outcome) draw(out io.Writer, name string, full int) {
	bars := []rune(" ▁▂▃▄▅▆▇█")
	var row strings.Builder
	var total, lastSecond, peak int
	for i, n := range o.counts {
		row.WriteRune(bars[(min(n, full)*(len(bars)-1)+full-1)/full])
		total += n
		lastSecond += n
		if i >= perSecond {
			lastSecond -= o.counts[i-perSecond]
		}
		peak = max(peak, lastSecond)
	}
	fmt.Fprintf(out, rowFormat, "  "+name, row.String(), total, peak, o.maxDelay.Round(column))
}
