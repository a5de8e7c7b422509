package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

const workers = 64

func (l *lab) quota(key, limits string, distance time.Duration) *quota.Quota {
	q := kit.Must(quota.New(quota.Config{Limits: quota.MustParse(limits), Store: l.stores(1, distance)[0], Key: key}))
	l.Cleanup(q.Close)
	return q
}

// tokens is an item that costs that many.
type tokens int

func (t tokens) Cost() quota.Cost { return quota.Cost{"tokens": int(t)} }

// mixedCosts is a pool with nine items under 1,000 tokens for each one over 5,000.
func mixedCosts(distance time.Duration) func(*lab) (ours, peer string) {
	return func(l *lab) (ours, peer string) {
		const limit = 100_000
		config := pool.Config{Workers: workers, Limiter: l.quota("mixed", "100k tokens/s", distance)}
		random := rand.New(rand.NewPCG(1, 2))
		flow := kit.Flow(func(ctx context.Context, granted func(int)) {
			p := kit.Must(pool.New(ctx, config, func(_ context.Context, t tokens) error { granted(int(t)); return nil }))
			defer p.Close()
			kit.Repeat(ctx, func() error {
				if random.IntN(10) == 0 {
					return p.Submit(ctx, tokens(5000+random.IntN(5000)))
				}
				return p.Submit(ctx, tokens(1+random.IntN(999)))
			})
		})
		perSecond, _ := flow.Measure(2*time.Second, 8*time.Second, l.redisCPU)
		return kit.Percent(perSecond / limit), ""
	}
}

// bulkBesideUrgent has items of 20 ms under a limit that never binds, and 50 urgent ones a second for the Dispatcher.
func bulkBesideUrgent(l *lab) (ours, peer string) {
	const loose = "1,000,000/s burst 1,000,000"
	handler := func(granted func(int)) func(context.Context, int) error {
		return func(_ context.Context, bulk int) error {
			granted(bulk)
			time.Sleep(20 * time.Millisecond)
			return nil
		}
	}
	plain := kit.Flow(func(ctx context.Context, granted func(int)) {
		p := kit.Must(pool.New(ctx, pool.Config{Workers: workers, Limiter: l.quota("plain", loose, far)}, handler(granted)))
		defer p.Close()
		kit.Repeat(ctx, func() error { return p.Submit(ctx, 1) })
	})
	tiered := kit.Flow(func(ctx context.Context, granted func(int)) {
		tiers := priority.Limits{Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk"}}}
		config := priority.Config[int]{Limits: tiers, Workers: workers, Limiter: l.quota("tiered", loose, far)}
		d := kit.Must(priority.New(ctx, config, handler(granted)))
		defer d.Close()
		go kit.Repeat(ctx, func() error { return d.Submit(ctx, "bulk", 1) })
		ticks := time.Tick(time.Second / 50)
		kit.Repeat(ctx, func() error {
			<-ticks
			return d.Submit(ctx, "urgent", 0)
		})
	})
	plainRate, _ := plain.Measure(time.Second, 2*time.Second, l.redisCPU)
	tieredRate, _ := tiered.Measure(time.Second, 2*time.Second, l.redisCPU)
	return kit.Percent(tieredRate / plainRate), ""
}

// inFlight has three processes, each with more callers than there are slots.
func inFlight(l *lab) (ours, peer string) {
	const slots, processes, length = 8, 3, 200 * time.Millisecond
	var quotas []*quota.Quota
	for _, store := range l.stores(processes, 0) {
		q := kit.Must(quota.New(quota.Config{InFlight: slots, Store: store, Key: "streams"}))
		l.Cleanup(q.Close)
		quotas = append(quotas, q)
	}
	var running, over atomic.Int64
	// What is granted is a slot's time, in microseconds.
	flow := kit.Flow(func(ctx context.Context, granted func(int)) {
		call := func(context.Context) error {
			if running.Add(1) > slots {
				over.Add(1)
			}
			defer running.Add(-1)
			start := time.Now()
			time.Sleep(length*3/4 + rand.N(length/2)) // or all the calls would end together
			granted(int(time.Since(start).Microseconds()))
			return nil
		}
		kit.Together(2*slots*processes, func(i int) {
			kit.Repeat(ctx, func() error { return quotas[i%processes].Do(ctx, nil, call) })
		})
	})
	perSecond, _ := flow.Measure(time.Second, 6*time.Second, l.redisCPU)
	return fmt.Sprintf("%s, %d over", kit.Percent(perSecond/1e6/slots), over.Load()), ""
}
