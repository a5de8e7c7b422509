package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

const barWidth = 50 // the whole quota

// A chart records what became of each tier's jobs, and prints it.
type chart struct {
	out   io.Writer
	quota int

	mu    sync.Mutex
	tiers []*record
}

type record struct {
	name, ink string
	waits     []time.Duration // one for each start
	drawn     int             // starts that earlier bars have shown
	drops     int
}

func newChart(out io.Writer, quota int) *chart {
	return &chart{out: out, quota: quota, tiers: []*record{
		{name: urgent, ink: "█"}, {name: normal, ink: "▒"}, {name: bulk, ink: "░"},
	}}
}

func (c *chart) update(tier string, change func(*record)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(c.tiers[slices.IndexFunc(c.tiers, func(r *record) bool { return r.name == tier })])
}

func (c *chart) started(tier string, waited time.Duration) {
	c.update(tier, func(r *record) { r.waits = append(r.waits, waited) })
}

func (c *chart) dropped(tier string) {
	c.update(tier, func(r *record) { r.drops++ })
}

// draw prints a bar each second, until the last or the end of ctx.
func (c *chart) draw(ctx context.Context, seconds int) {
	fmt.Fprintf(c.out, "Starts each second, of a quota of %d/s:\n\n    ", c.quota)
	var legend strings.Builder
	for _, r := range c.tiers {
		fmt.Fprintf(c.out, "%7s", r.name)
		fmt.Fprintf(&legend, "  %s %s", r.ink, r.name)
	}
	fmt.Fprintln(c.out, legend.String())

	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for second := 1; second <= seconds; second++ {
		select {
		case <-tick.C:
			fmt.Fprintf(c.out, "%3ds%s\n", second, c.bar())
		case <-ctx.Done():
			return
		}
	}
}

// bar returns the starts since the last bar, as counts and then stacked.
func (c *chart) bar() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var counts, bar strings.Builder
	sum, width := 0, 0
	for _, r := range c.tiers {
		n := len(r.waits) - r.drawn
		r.drawn += n
		sum += n
		end := (sum*barWidth + c.quota/2) / c.quota
		fmt.Fprintf(&counts, "%7d", n)
		bar.WriteString(strings.Repeat(r.ink, end-width))
		width = end
	}
	return counts.String() + "  " + bar.String()
}

// summary prints a row for each tier. No handler may still be running.
func (c *chart) summary(left map[string][]job) {
	table := tabwriter.NewWriter(c.out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\ntier\tstarted\tp50 wait\tp99 wait\tdropped\tstill queued")
	for _, r := range c.tiers {
		slices.Sort(r.waits)
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%d\t%d\n", r.name, len(r.waits),
			percentile(r.waits, 50), percentile(r.waits, 99), r.drops, len(left[r.name]))
	}
	table.Flush()
}

func percentile(sorted []time.Duration, p int) string {
	if len(sorted) == 0 {
		return "-"
	}
	return sorted[(len(sorted)*p+99)/100-1].Round(time.Millisecond).String()
}
