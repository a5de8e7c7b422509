package main

import (
	"context"
	"time"

	"github.com/go-redis/redis_rate/v10"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
)

// A crowd waits on one key, with a KeyLimiter for each wait, as when every request calls ForKey.
type crowd struct{ waiters, rate, stores int }

func (c crowd) measure(l *lab) (ours, peer string) {
	stores := l.stores(c.stores, 0)
	flow := kit.Waiters(c.waiters, func(ctx context.Context, i int) error {
		return kit.Must(sluice.ForKey(stores[i%c.stores], "ours", evenly(c.rate))).Wait(ctx)
	})
	// A waiter asks less often the longer it has waited, so a crowd takes seconds to settle.
	ours = l.score(flow, c.rate, 3*time.Second, 4*time.Second)
	return ours, l.score(l.sleepAndRetry(c.waiters, c.rate, c.stores, 0), c.rate, time.Second/2, 2*time.Second)
}

// few is six waiters in three processes, each of which keeps its KeyLimiter.
type few struct {
	rate     int
	distance time.Duration
}

func (f few) measure(l *lab) (ours, peer string) {
	const waiters, processes = 6, 3
	var limiters []*sluice.KeyLimiter
	for _, store := range l.stores(processes, f.distance) {
		limiters = append(limiters, kit.Must(sluice.ForKey(store, "ours", evenly(f.rate))))
	}
	flow := kit.Waiters(waiters, func(ctx context.Context, i int) error { return limiters[i%processes].Wait(ctx) })
	ours = l.score(flow, f.rate, time.Second/2, 2*time.Second)
	return ours, l.score(l.sleepAndRetry(waiters, f.rate, processes, f.distance), f.rate, time.Second/2, time.Second)
}

func evenly(rate int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(rate), Burst: 1}
}

// sleepAndRetry is how one waits with redis_rate: ask, sleep for as long as it says, and ask again.
func (l *lab) sleepAndRetry(waiters, rate, clients int, distance time.Duration) kit.Flow {
	limiters := make([]*redis_rate.Limiter, clients)
	for i := range limiters {
		limiters[i] = redis_rate.NewLimiter(l.client(distance))
	}
	limit := redis_rate.Limit{Rate: rate, Burst: 1, Period: time.Second}
	return kit.Waiters(waiters, func(ctx context.Context, i int) error {
		for {
			result, err := limiters[i%clients].Allow(ctx, "peer", limit)
			if err != nil || result.Allowed > 0 {
				return err
			}
			time.Sleep(result.RetryAfter)
		}
	})
}

func (l *lab) score(flow kit.Flow, rate int, warmUp, span time.Duration) string {
	perSecond, cpu := flow.Measure(warmUp, span, l.redisCPU)
	return kit.Percent(perSecond/float64(rate)) + ", " + kit.Time(cpu)
}
