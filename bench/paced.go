package main

import (
	"context"
	"iter"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
)

// This file has a flow for each part of Sluice that paces items. One goroutine
// keeps it supplied.

func queueFlow(ctx context.Context, l demand, granted func()) {
	q := must(leakyqueue.New[int](leakyqueue.Config{Rate: sluice.PerSecond(l.rate), Capacity: l.backlog()}))
	defer background(func() { q.Close() }, func() {
		together(l.waiters, func(int) {
			for range q.Out() {
				granted()
			}
		})
	})()
	untilDone(ctx, func() error { return q.Push(ctx, 0) })
}

func poolFlow(ctx context.Context, l demand, granted func()) {
	p := must(pool.New(ctx, l.poolConfig(), handler(granted)))
	defer p.Close()
	untilDone(ctx, func() error { return p.Submit(ctx, 0) })
}

// keyedFlow shares the rate evenly among ten keys, which pace it.
func keyedFlow(ctx context.Context, l demand, granted func()) {
	keys := hostNames(10)
	each := pool.PerKey{Rate: sluice.PerSecond(l.rate / len(keys)), Burst: max(1, l.burst/len(keys))}
	p := must(pool.NewKeyed(ctx, pool.Config{Workers: l.waiters, Queue: l.backlog()}, each, handler(granted)))
	defer p.Close()
	turn := 0
	untilDone(ctx, func() error {
		turn = (turn + 1) % len(keys)
		return p.Submit(ctx, keys[turn], 0)
	})
}

func eachFlow(ctx context.Context, l demand, granted func()) {
	untilDone(ctx, func() error { return pool.Each(ctx, l.poolConfig(), upTo(maxBatch), handler(granted)) })
}

func mapFlow(ctx context.Context, l demand, granted func()) {
	same := func(_ context.Context, i int) (int, error) { return i, nil }
	untilDone(ctx, func() error {
		for _, err := range pool.Map(ctx, l.poolConfig(), upTo(maxBatch), same) {
			if err != nil {
				return err
			}
			granted()
		}
		return nil
	})
}

// dispatcherFlow keeps each of three tiers supplied.
func dispatcherFlow(ctx context.Context, l demand, granted func()) {
	limits := l.threeTiers()
	d := must(priority.New(ctx, priority.Config[int]{Limits: limits, Workers: l.waiters}, handler(granted)))
	defer d.Close()
	together(len(limits.Tiers), func(tier int) {
		untilDone(ctx, func() error { return d.Submit(ctx, limits.Tiers[tier].Name, 0) })
	})
}

// gateFlow spreads the waiters over three tiers.
func gateFlow(ctx context.Context, l demand, granted func()) {
	limits := l.threeTiers()
	g := must(priority.NewGate(limits))
	defer g.Close()
	together(l.waiters, func(i int) {
		tier := limits.Tiers[i%len(limits.Tiers)].Name
		grantUntilDone(ctx, func(ctx context.Context) error { return g.Wait(ctx, tier) }, granted)
	})
}

func (l demand) poolConfig() pool.Config {
	return pool.Config{Workers: l.waiters, Rate: sluice.PerSecond(l.rate), Burst: l.burst, Queue: l.backlog()}
}

func (l demand) threeTiers() priority.Limits {
	queue := max(l.backlog(), l.waiters)
	return priority.Limits{Total: sluice.PerSecond(l.rate), Burst: l.burst, Tiers: []priority.Tier{
		{Name: "high", Min: sluice.PerSecond(l.rate / 2), Queue: queue},
		{Name: "middle", Min: sluice.PerSecond(l.rate / 5), Queue: queue},
		{Name: "low", Min: sluice.PerSecond(l.rate / 20), Queue: queue},
	}}
}

// handler returns a handler that calls f and succeeds.
func handler(f func()) func(context.Context, int) error {
	return func(context.Context, int) error {
		f()
		return nil
	}
}

// upTo yields 0 to n-1.
func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range n {
			if !yield(i) {
				return
			}
		}
	}
}
