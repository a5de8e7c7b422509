// Package promstats exports [sluice.Stats] as Prometheus metrics.
//
// Every collector exports the same metrics, one for each field of Stats and
// all named sluice_*, so one dashboard fits any part of Sluice. The
// label "name" tells collectors apart, and "part" the tiers or rules of a group.
// A client's key is never a label.
//
// Stats are read when Prometheus scrapes, so a collector adds nothing to the cost
// of the calls that it counts.
package promstats

import (
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// New returns a collector for one limiter, queue or pool: pass its Stats method.
// The name may be any text, and must be unique within a registry. The label
// "part" is empty, which to Prometheus is the same as absent.
func New(name string, stats func() sluice.Stats) prometheus.Collector {
	if stats == nil {
		return NewGroup(name, nil)
	}
	return NewGroup(name, func() map[string]sluice.Stats { return map[string]sluice.Stats{"": stats()} })
}

// NewGroup is [New] for something with tiers or rules. Each becomes one value of
// the label "part", and they may come and go between scrapes.
func NewGroup(name string, stats func() map[string]sluice.Stats) prometheus.Collector {
	if stats == nil {
		return invalid{prometheus.NewInvalidDesc(check.Invalid("stats", "nil"))}
	}
	c := &collector{stats: stats}
	add := func(id string, kind prometheus.ValueType, help string, value func(sluice.Stats) float64) {
		desc := prometheus.NewDesc("sluice_"+id, help, []string{"part"}, prometheus.Labels{"name": label(name)})
		c.metrics = append(c.metrics, metric{desc, kind, value})
	}
	const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue
	add("admitted_total", counter, "Tokens or requests granted, or items accepted.",
		func(s sluice.Stats) float64 { return float64(s.Admitted) })
	add("refused_total", counter, "Calls turned away for want of tokens or room.",
		func(s sluice.Stats) float64 { return float64(s.Refused) })
	add("dropped_total", counter, "Items or requests accepted, then shed.",
		func(s sluice.Stats) float64 { return float64(s.Dropped) })
	add("completed_total", counter, "Items delivered.",
		func(s sluice.Stats) float64 { return float64(s.Completed) })
	add("failed_total", counter, "Items or calls that ended in an error.",
		func(s sluice.Stats) float64 { return float64(s.Failed) })
	add("retried_total", counter, "Tries after the first.",
		func(s sluice.Stats) float64 { return float64(s.Retried) })
	add("waiting", gauge, "Callers blocked, or items queued, now.",
		func(s sluice.Stats) float64 { return float64(s.Waiting) })
	add("running", gauge, "Handlers running now.",
		func(s sluice.Stats) float64 { return float64(s.Running) })
	add("waited_seconds_total", counter, "Time from arrival until each caller or item first started, or gave up.",
		func(s sluice.Stats) float64 { return s.Waited.Seconds() })
	add("learned_rate", gauge, "Calls a second that an adaptive pool or quota now allows.",
		func(s sluice.Stats) float64 { return s.Rate })
	return c
}

type collector struct {
	stats   func() map[string]sluice.Stats
	metrics []metric
}

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(sluice.Stats) float64
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		out <- m.desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for part, stats := range c.stats() {
		for _, m := range c.metrics {
			out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(stats), label(part))
		}
	}
}

// invalid is a collector that no registry accepts.
type invalid struct{ why *prometheus.Desc }

func (c invalid) Describe(out chan<- *prometheus.Desc) { out <- c.why }
func (invalid) Collect(chan<- prometheus.Metric)       {}

// label quotes text that is not UTF-8, which would fail the whole scrape.
func label(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strconv.Quote(s)
}
