package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

func meterTables() []table {
	return []table{meterCallTable(), meterBoundTable(), meterWaitTable(), meterScaleTable()}
}

func bucketLimit(r sluice.Rate, burst int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: r, Burst: burst}
}

func timeRateLimiter(l sluice.Limit) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(l.Rate.N)/l.Rate.Per.Seconds()), l.Burst)
}

// meterLoad has goroutines make one call over and over, on a limiter that build returns.
func meterLoad[L any](goroutines int, build func() L, call func(L)) workload {
	return func() (func(int), func()) {
		limiter := build()
		return func(n int) {
			parallel(goroutines, n, func(_, n int) {
				for range n {
					call(limiter)
				}
			})
		}, nil
	}
}

func meterCallTable() table {
	ctx := context.Background()
	open, shut := bucketLimit(sluice.PerSecond(1e9), 1e9), bucketLimit(sluice.PerHour(1), 1)
	t := table{
		name:  "meter-calls",
		title: "Meter: cost of a call on a token bucket",
		brief: true,
		about: "A bucket that admits holds a billion tokens and earns as many a second. One that refuses or delays earns one an hour. " +
			"Most of Allow is one clock read, or with two cores moving one cache line; Reserve and Cancel read the clock twice.",
		unit: nanoseconds(),
		goal: leadBy(2),
	}
	for _, c := range []struct {
		label  string
		limit  sluice.Limit
		ours   func(*meter.Meter)
		theirs func(*rate.Limiter)
		crowds []int
	}{
		{"Allow, admitting", open, func(m *meter.Meter) { m.Allow() }, func(l *rate.Limiter) { l.Allow() }, []int{1, 64}},
		{"Allow, refusing", shut, func(m *meter.Meter) { m.Allow() }, func(l *rate.Limiter) { l.Allow() }, []int{1, 64}},
		{"Wait, not blocking", open, func(m *meter.Meter) { check(m.Wait(ctx)) }, func(l *rate.Limiter) { check(l.Wait(ctx)) }, []int{1}},
		{"Reserve and Delay", open, func(m *meter.Meter) { must(m.Reserve(1)).Delay() }, func(l *rate.Limiter) { l.Reserve().Delay() }, []int{1}},
		{"Reserve and Cancel", shut, func(m *meter.Meter) { must(m.Reserve(1)).Cancel() }, func(l *rate.Limiter) { l.Reserve().Cancel() }, []int{1}},
	} {
		for _, n := range c.crowds {
			t.rows = append(t.rows, row{label: crowdLabel(c.label, n), entries: []entry{
				ours("meter", meterLoad(n, func() *meter.Meter { return must(meter.New(c.limit)) }, c.ours)),
				peer("x/time/rate", meterLoad(n, func() *rate.Limiter { return timeRateLimiter(c.limit) }, c.theirs)),
			}})
		}
	}
	allow := t.rows[0].entries
	t.rows = append(t.rows, row{label: "Allow, allocations", unit: count(), goal: atMost(0), entries: []entry{
		ours("meter", allocs(allow[0].probe.(workload))),
		peer("x/time/rate", allocs(allow[1].probe.(workload))),
	}})
	return t
}

func crowdLabel(label string, goroutines int) string {
	if goroutines == 1 {
		return label
	}
	return fmt.Sprintf("%s, %d goroutines", label, goroutines)
}

// shareOfBound has goroutines take tokens from a new bucket for d, and returns
// the percentage of Burst + Rate×T that they got.
func shareOfBound(l sluice.Limit, goroutines int, build func() (take func() bool)) gauge {
	return func(d time.Duration) float64 {
		var taken atomic.Int64
		start := time.Now()
		take := build()
		together(goroutines, func(int) {
			for time.Since(start) < d {
				if take() {
					taken.Add(1)
				}
			}
		})
		periods := float64(time.Since(start)) / float64(l.Rate.Per)
		return 100 * float64(taken.Load()) / (float64(l.Burst) + float64(l.Rate.N)*periods)
	}
}

func meterBoundTable() table {
	t := table{
		name:  "meter-bound",
		title: "Meter: share of the bound under contention",
		brief: true,
		about: "64 goroutines spin on Allow. The figure is what they are admitted, out of Burst + Rate×T. Above 100% the limit is broken.",
		unit:  percentOf(),
		goal:  between(95, 100),
	}
	for _, l := range []sluice.Limit{bucketLimit(sluice.PerSecond(1e5), 1000), bucketLimit(sluice.PerSecond(1e6), 10_000)} {
		t.rows = append(t.rows, row{label: fmt.Sprintf("%s/s, burst %s", commas(l.Rate.N), commas(l.Burst)), entries: []entry{
			ours("meter", shareOfBound(l, 64, func() func() bool { return must(meter.New(l)).Allow })),
			peer("x/time/rate", shareOfBound(l, 64, func() func() bool { return timeRateLimiter(l).Allow })),
		}})
	}
	return t
}

func meterWaitTable() table {
	t := table{
		name:   "meter-wait",
		title:  "Meter: share of the rate that waiters get",
		brief:  true,
		rounds: 3,
		about:  "Callers loop on Wait, on a token bucket with a burst of 1.",
		unit:   percentOf(),
		goal:   between(99, 101),
	}
	meterBucket := func(l demand) bucket {
		m := must(meter.New(bucketLimit(sluice.PerSecond(l.rate), l.burst)))
		return bucket{m.Wait, m.Allow, func() {}}
	}
	for _, perSecond := range []int{1000, 1e6} {
		for _, n := range []int{1, 16} {
			l := demand{rate: perSecond, burst: 1, waiters: n}
			t.rows = append(t.rows, row{label: crowdLabel(commas(perSecond)+"/s", n), entries: []entry{
				ours("meter", flow(bucketMaker(meterBucket).callers).share(l)),
				peer("x/time/rate", flow(bucketMaker(xtimeBucket).callers).share(l)),
			}})
		}
	}
	return t
}

func meterScaleTable() table {
	t := table{
		name:  "meter-scale",
		title: "Meter: cost of Allow as the limit grows",
		brief: true,
		about: "The period is 100 ns for each of N, so that both sizes admit the same share of calls, and tokens keep coming back.",
		unit:  nanoseconds(),
		goal:  scalesWithin(2),
	}
	for a := sluice.TokenBucket; a <= sluice.SlidingLog; a++ {
		sized := func(n int) workload {
			l := sluice.Limit{Algorithm: a, Rate: sluice.Rate{N: n, Per: time.Duration(n) * 100}}
			if a == sluice.TokenBucket {
				l.Burst = n
			}
			return meterLoad(1, func() *meter.Meter {
				m := must(meter.New(l))
				for range 3 * n { // until the count is as large as it gets
					m.Allow()
				}
				return m
			}, func(m *meter.Meter) { m.Allow() })
		}
		t.rows = append(t.rows, row{label: a.String(), entries: []entry{ours("N = 1,000,000", sized(1e6)), baseline("N = 100", sized(100))}})
	}
	return t
}
