// Delivered measures how much of a rate callers really get, and the process's CPU time for each token.
// Go's timers fire late, and a limiter that forgets the tokens that came due meanwhile falls short.
package main

import (
	"context"
	"time"

	juju "github.com/juju/ratelimit"
	uber "go.uber.org/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/tokenchan"
)

// A load is a limit, and the goroutines that want more than it gives.
type load struct {
	name                  string
	rate, burst, routines int
	pooled                bool // they are a pool's workers, and not callers of Wait
}

const (
	rounds    = 3
	queueSize = 8192
)

func main() {
	kit.Header("Share of the rate, CPU for each", "Sluice", "x/time/rate", "juju", "uber")
	for _, l := range []load{
		{"1,000/s, Burst 1", 1000, 1, 1, false},
		{"10,000/s, Burst 1", 10_000, 1, 1, false},
		{"1,000,000/s, Burst 1", 1_000_000, 1, 1, false},
		{"1,000,000/s, Burst 20,000, 16 waiters", 1_000_000, 20_000, 16, false},
		{"A pool at 10,000/s, Burst 200", 10_000, 200, 1, true},
		{"A pool at 250,000/s, Burst 5,000", 250_000, 5000, 16, true},
	} {
		flows := []kit.Flow{l.sluice, l.peer(xtimeWait), l.peer(jujuWait), l.peer(uberWait)}
		shares, costs := make([][]float64, len(flows)), make([][]float64, len(flows))
		for range rounds {
			for i, flow := range flows {
				perSecond, cpu := flow.Measure(50*time.Millisecond, 250*time.Millisecond, kit.ProcessCPU)
				shares[i], costs[i] = append(shares[i], perSecond/float64(l.rate)), append(costs[i], cpu)
			}
		}
		cells := []string{l.name}
		for i := range flows {
			cells = append(cells, kit.Percent(kit.Percentile(shares[i], 50))+", "+kit.Time(kit.Percentile(costs[i], 50)))
		}
		kit.Row(cells...)
	}
}

func (l load) sluice(ctx context.Context, granted func(int)) {
	if l.pooled {
		config := pool.Config{Workers: l.routines, Rate: sluice.PerSecond(l.rate), Burst: l.burst, Queue: queueSize}
		p := kit.Must(pool.New(ctx, config, func(context.Context, int) error { granted(1); return nil }))
		defer p.Close()
		kit.Repeat(ctx, func() error { return p.Submit(ctx, 0) })
		return
	}
	bucket := kit.Must(tokenchan.New(tokenchan.Config{Rate: sluice.PerSecond(l.rate), Burst: l.burst}))
	defer bucket.Close()
	kit.Waiters(l.routines, func(ctx context.Context, _ int) error { return bucket.Wait(ctx) })(ctx, granted)
}

type waitFunc = func(context.Context, int) error

// peer is the load on another limiter. Its pool is the usual one: workers take an item from a channel, then wait.
func (l load) peer(newWait func(load) waitFunc) kit.Flow {
	return func(ctx context.Context, granted func(int)) {
		wait := newWait(l)
		if !l.pooled {
			kit.Waiters(l.routines, wait)(ctx, granted)
			return
		}
		items := make(chan int, queueSize)
		go func() {
			defer close(items)
			for ctx.Err() == nil {
				items <- 0
			}
		}()
		kit.Together(l.routines, func(i int) {
			for range items {
				if ctx.Err() == nil && wait(ctx, i) == nil {
					granted(1)
				}
			}
		})
	}
}

func xtimeWait(l load) waitFunc {
	limiter := rate.NewLimiter(rate.Limit(l.rate), l.burst)
	return func(ctx context.Context, _ int) error { return limiter.Wait(ctx) }
}

func jujuWait(l load) waitFunc {
	// NewBucketWithRate may be 1% off. An interval is exact at the rates used here.
	bucket := juju.NewBucket(time.Second/time.Duration(l.rate), int64(l.burst))
	return func(context.Context, int) error { bucket.Wait(1); return nil }
}

func uberWait(l load) waitFunc {
	limiter := uber.New(l.rate, uber.WithSlack(l.burst-1))
	return func(context.Context, int) error { limiter.Take(); return nil }
}
