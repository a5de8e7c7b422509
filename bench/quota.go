package main

import (
	"context"
	"time"

	uber "go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/quota"
)

func quotaTables() []table {
	return []table{quotaCallsTable(), quotaTokensTable(), quotaCostTable(), quotaShareTable()}
}

func percentUsed() unit    { return unit{"%", higher} }
func percentRefused() unit { return unit{"%", lower} }

// A limitKeeper paces calls to keep to somebody else's limits.
type limitKeeper func(limits []sluice.Limit) bucket

func quotaKeeper(limits []sluice.Limit) bucket {
	q := must(quota.New(quota.Config{Limits: quota.Limits{quota.Calls: limits}}))
	return bucket{wait: q.Wait, stop: q.Close}
}

// oneForEach waits on a limiter for each limit, in turn.
func oneForEach(open func(sluice.Limit) func(context.Context) error) limitKeeper {
	return func(limits []sluice.Limit) bucket {
		var waits []func(context.Context) error
		for _, l := range limits {
			waits = append(waits, open(l))
		}
		return bucket{stop: func() {}, wait: func(ctx context.Context) error {
			for _, wait := range waits {
				if err := wait(ctx); err != nil {
					return err
				}
			}
			return nil
		}}
	}
}

// xtimeKeeper runs at a share of each rate, with a burst of 1 or of the whole limit.
func xtimeKeeper(share float64, wholeBurst bool) limitKeeper {
	return oneForEach(func(l sluice.Limit) func(context.Context) error {
		burst := 1
		if wholeBurst {
			burst = l.Quota()
		}
		return rate.NewLimiter(rate.Limit(share*perSecond(l.Rate)), burst).Wait
	})
}

func uberKeeper() limitKeeper {
	return oneForEach(func(l sluice.Limit) func(context.Context) error {
		limiter := uber.New(l.Rate.N, uber.Per(l.Rate.Per))
		return func(context.Context) error { limiter.Take(); return nil }
	})
}

func quotaCallsTable() table {
	t := table{
		name:  "quota",
		title: "Somebody else's limits: quota used, and calls refused",
		about: "An API allows so many calls in any period, and counts them as they arrive, 15 to 60 ms after they left. 128 callers " +
			"always want more, for at least sixty of the longest period. The Quota is given the limits and nothing else. A peer has a limiter " +
			"for each limit: x/time/rate with a burst of 1, the same at nine tenths of the rate, and with the whole limit as its burst; " +
			"and go.uber.org/ratelimit. Nobody stops after a refusal, so a peer can be ahead in quota used by sending calls that " +
			"are refused. The chart gives the means.",
		unit: percentUsed(), exact: true, chart: true, scatter: true,
	}
	for _, text := range []string{"3/s", "20/s", "1,000/s", "10/s, 300/min", "10/s, 300/min, 1,000/5min"} {
		limits := quota.MustParse(text)[quota.Calls]
		rows := []row{
			{label: text + ": used", goal: atLeast(94)},
			{label: text + ": refused", unit: percentRefused(), goal: atMost(0)},
		}
		addRun(rows, ours, "Quota", limitKeeper(quotaKeeper).against(limits))
		addRun(rows, peer, "x/time, burst 1", xtimeKeeper(1, false).against(limits))
		addRun(rows, peer, "x/time at 90%", xtimeKeeper(0.9, false).against(limits))
		addRun(rows, peer, "x/time, burst N", xtimeKeeper(1, true).against(limits))
		addRun(rows, peer, "uber", uberKeeper().against(limits))
		t.rows = append(t.rows, rows...)
	}
	return t
}

// against runs greedy callers against an API with these limits, the longest last.
func (open limitKeeper) against(limits []sluice.Limit) func(time.Duration) []float64 {
	return exactly(func() []float64 {
		longest := limits[len(limits)-1].Rate
		api, b := newStrictAPI(limits, 0, time.Duration(max(60, 10_000/longest.N))*longest.Per), open(limits)
		defer b.stop()
		together(128, func(int) {
			for time.Now().Before(api.until) {
				check(b.wait(context.Background()))
				api.call(1)
			}
		})
		return api.score()
	})
}

func quotaCostTable() table {
	ctx := context.Background()
	calls := func(open func() (call func() error, stop func()), goroutines int) workload {
		return func() (func(int), func()) {
			call, stop := open()
			return func(n int) {
				parallel(goroutines, n, func(_, n int) {
					for range n {
						check(call())
					}
				})
			}, stop
		}
	}
	limits := quota.MustParse("1B/s, 2B/min, 2B/h")[quota.Calls]
	waitOn := func(open limitKeeper) func() (func() error, func()) {
		return func() (func() error, func()) {
			b := open(limits)
			return func() error { return b.wait(ctx) }, b.stop
		}
	}
	doAndSettle := func() (func() error, func()) {
		q := must(quota.New(quota.Config{Limits: quota.Limits{quota.Calls: limits[:2], "tokens": limits[2:]}}))
		estimate, actual := quota.Cost{"tokens": 4}, quota.Cost{"tokens": 1}
		settle := func(ctx context.Context) error { return quota.Settle(ctx, actual) }
		return func() error { return q.Do(ctx, estimate, settle) }, q.Close
	}
	t := table{
		name:  "quota-cost",
		title: "Quota: a call that is granted at once, under three limits",
		about: "The peer waits on three x/time limiters in turn. It has nothing like Settle.",
		unit:  nanoseconds(), brief: true,
	}
	for _, n := range []int{1, 64} {
		t.rows = append(t.rows, row{label: crowdLabel("Wait", n), goal: leadBy(1), entries: []entry{
			ours("Quota", calls(waitOn(quotaKeeper), n)), peer("x/time", calls(waitOn(xtimeKeeper(1, true)), n)),
		}})
	}
	t.rows = append(t.rows, row{label: "Do and Settle", entries: []entry{ours("Quota", calls(doAndSettle, 1))}})
	return t
}

func quotaShareTable() table {
	var open bucketMaker = func(l demand) bucket {
		limits := quota.Limits{quota.Calls: {bucketLimit(sluice.PerSecond(l.rate), l.burst)}}
		q := must(quota.New(quota.Config{Limits: limits, Margin: -1}))
		return bucket{wait: q.Wait, stop: q.Close}
	}
	t := table{
		name:  "quota-share",
		title: "Quota: share of the rate delivered on the real clock",
		about: "Goroutines call Wait in a loop, on a token bucket with no Margin. A crowd can take x/time/rate far over its limit: " +
			"its callers read the clock before they get the lock, and a stale reading earns the same tokens again.",
		unit: percentOf(), goal: between(99, 101), rounds: 3, brief: true,
	}
	for _, l := range []demand{{rate: 1000, burst: 1, waiters: 1}, {rate: 100_000, burst: 2000, waiters: 5000}} {
		t.rows = append(t.rows, row{label: l.String(), entries: []entry{
			ours("Quota", flow(open.callers).share(l)), peer("x/time", flow(bucketMaker(xtimeBucket).callers).share(l)),
		}})
	}
	return t
}
