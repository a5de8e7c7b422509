package redislimit_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/redislimit"
)

func forKey(t *testing.T, s sluice.Store, l sluice.Limit) *sluice.KeyLimiter {
	t.Helper()
	limiter, err := sluice.ForKey(s, l.Algorithm.String(), l)
	require.NoError(t, err)
	return limiter
}

func evenly(perSecond int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: 1}
}

// work runs so many empty jobs on a limiter.
func work(t *testing.T, limiter sluice.Limiter, jobs int) {
	assert.NoError(t, pool.Each(bg, pool.Config{Workers: 64, Limiter: limiter}, slices.Values(upTo(jobs)), func(context.Context, int) error { return nil }))
}

func TestLargeWaiterIsNotStarvedByAnotherProcess(t *testing.T) {
	t.Parallel()
	server, cfg := redistest.Start(t), redislimit.Config{Timeout: patient}
	limit := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerMinute(100_000), Burst: 2000}
	small, large := forKey(t, newStore(t, server.Client(), cfg), limit), forKey(t, newStore(t, server.Client(), cfg), limit)
	ctx, cancel := context.WithTimeout(bg, patient)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	require.NoError(t, small.WaitN(ctx, 2000))
	wg.Go(func() {
		for small.WaitN(ctx, 1000) == nil {
			continue
		}
	})
	require.NoError(t, large.WaitN(ctx, 1100))
}

func TestPoolGetsTheRateFromADistantStore(t *testing.T) {
	bubble(t, 20*time.Millisecond, func(t *testing.T, _ *fake, s *redislimit.Store) {
		limiter := forKey(t, s, evenly(2000))
		work(t, limiter, 200) // it learns how far away the Store is
		assert.InDelta(t, 2, timed(func() { work(t, limiter, 4000) }).Seconds(), 0.02)
	})
}

// The share of the rate on a real clock is in bench/. What noise cannot break is that
// waiters are never early, and do not pay a round trip for each token.
func TestWaitersAtBurst1TakeTokensInRuns(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for delay, rate := range map[time.Duration]int{0: 5000, 20 * time.Millisecond: 2000} {
		var wg sync.WaitGroup
		var trips atomic.Uint64
		took := timed(func() {
			for range 2 {
				s := newStore(t, server.Proxy(delay).Client(), redislimit.Config{Timeout: patient})
				wg.Go(func() {
					work(t, forKey(t, s, evenly(rate)), rate/2)
					trips.Add(s.Stats().Admitted)
				})
			}
			wg.Wait()
		})
		assert.GreaterOrEqual(t, took, time.Second-time.Millisecond, delay)
		assert.Less(t, trips.Load(), uint64(rate/4), delay)
	}
}
