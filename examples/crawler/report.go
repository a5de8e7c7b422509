package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// tallies returns a snapshot of every host, in order of name.
func (c *crawler) tallies() []tally {
	var all []tally
	for _, name := range slices.Sorted(maps.Keys(c.hosts)) {
		c.hosts[name].update(func(t *tally) { all = append(all, *t) })
	}
	return all
}

func total(hosts []tally) (sum tally) {
	for _, h := range hosts {
		sum.found += h.found
		sum.pages += h.pages
		sum.requests += h.requests
		sum.refused += h.refused
		sum.failures = append(sum.failures, h.failures...)
		sum.overPages = sum.overPages || h.overPages
		sum.overDepth = sum.overDepth || h.overDepth
	}
	return sum
}

// showProgress writes until done is closed: on a terminal, bars that it redraws
// and at last erases; elsewhere, a line a second.
func showProgress(w io.Writer, terminal bool, tallies func() []tally, done <-chan struct{}) {
	const maxBars, barWidth = 12, 30
	period := time.Second
	if terminal {
		period /= 10
	}
	tick := time.NewTicker(period)
	defer tick.Stop()
	erase := ""
	for start := time.Now(); ; {
		select {
		case <-done:
			fmt.Fprint(w, erase)
			return
		case <-tick.C:
		}
		hosts := tallies()
		sum := total(hosts)
		frame := fmt.Sprintf("%v: %d of %d pages found so far, %d failed\n",
			time.Since(start).Truncate(time.Second), sum.pages, sum.found, len(sum.failures))
		if !terminal {
			fmt.Fprint(w, frame)
			continue
		}
		for _, h := range hosts[:min(len(hosts), maxBars)] {
			bar := strings.Repeat("█", barWidth*h.pages/max(h.found, 1))
			frame += fmt.Sprintf("%-24.24s %-*s %d/%d\n", h.name, barWidth, bar, h.pages, h.found)
		}
		fmt.Fprint(w, erase+"\x1b[?7l"+frame+"\x1b[?7h") // no wrapping, so the count of lines holds
		erase = fmt.Sprintf("\r\x1b[%dA\x1b[J", strings.Count(frame, "\n"))
	}
}

// report writes the table of hosts, the totals and the pages that failed. For the
// demo's sites it also shows the truth, which the crawl itself never sees.
func report(w io.Writer, hosts []tally, took time.Duration, demo map[string]demoSite) {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "host\tpages\trefused\tretries\tfailed\tceiling\treached\tfound limit")
	if demo != nil {
		fmt.Fprint(table, "\ttrue limit\tthe site")
	}
	for _, h := range hosts {
		reached := "-"
		if h.last.After(h.first) {
			reached = perSecond(float64(h.requests-1) / h.last.Sub(h.first).Seconds())
		}
		fmt.Fprintf(table, "\n%s\t%d\t%d\t%d\t%d\t%s\t%s\t%s", h.name, h.pages, h.refused, h.retries, len(h.failures),
			perSecond(1/h.ceiling.Seconds()), reached, perSecond(h.allowed))
		if site, ok := demo[h.name]; ok {
			fmt.Fprintf(table, "\t%s\t%s", perSecond(float64(site.perSecond)), site.about)
		}
	}
	fmt.Fprintln(table)
	table.Flush()

	sum := total(hosts)
	fmt.Fprintf(w, "\n%d pages in %.2fs, %d of %d requests refused, %d pages failed\n",
		sum.pages, took.Seconds(), sum.refused, sum.requests, len(sum.failures))
	if sum.overPages {
		fmt.Fprintln(w, "Some links were left out: raise -pages for more.")
	}
	if sum.overDepth {
		fmt.Fprintln(w, "Some links were left out: raise -depth for more.")
	}
	for _, failure := range sum.failures {
		fmt.Fprintln(w, "failed:", failure)
	}
}

func perSecond(rate float64) string { return fmt.Sprintf("%.2f/s", rate) }
