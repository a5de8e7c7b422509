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
	"github.com/sluice/sluice/quota"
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

// The share of the rate and the server's time are in bench/. What noise cannot break is that each
// waiter asks seldom, and that those who are behind another write nothing.
func TestACrowdOnOneKeyCostsRedisLittle(t *testing.T) {
	t.Parallel()
	const waiters, rate = 600, 20
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	ctx, cancel := context.WithCancel(bg)
	var granted atomic.Int64
	var wg sync.WaitGroup
	took := timed(func() {
		for range waiters {
			wg.Go(func() {
				for forKey(t, s, evenly(rate)).Wait(ctx) == nil {
					granted.Add(1)
				}
			})
		}
		redistest.Await(t, "grants", func() bool { return granted.Load() >= 2*rate })
	})
	writes, stats := server.Calls("set"), s.Stats()
	cancel()
	wg.Wait()

	assert.GreaterOrEqual(t, took, (2*rate-1)*time.Second/rate)
	// Each waits a quarter of its wait so far, at least: from 2.5 ms, that is 25 requests in the first two seconds.
	requests := int(stats.Admitted + stats.Refused)
	assert.Less(t, requests, waiters*(25+2*int(took/time.Second)), "with sleep-and-retry, %d", waiters*granted.Load())
	assert.Less(t, writes, 20*int(granted.Load()), "for %d requests", requests)
}

func TestAWaiterWhoIsBehindWritesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		c := claim(a, "k", 10, long)
		first, second := calls(c, 1), calls(c, 1)
		first.Calls[0].Cost[0], first.Waiter.Lease, second.Waiter.ID = 10, time.Hour, 2
		book(t, s, second)
		book(t, s, first)
		take(t, s, c) // which leaves the notes out of date
		server.Do("CONFIG", "SET", "min-replicas-to-write", "1")
		defer server.Do("CONFIG", "SET", "min-replicas-to-write", "0")
		assert.True(t, book(t, s, second).Behind)
	})
}

func TestAQuotaForEachRequestLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{Timeout: patient})
	// use returns the commands for each of so many requests, and the bytes that Redis then holds.
	use := func(requests int) (commands float64, stored int64) {
		server.Do("CONFIG", "RESETSTAT")
		for range requests {
			q := newQuota(t, s, "k", "100k/day, 10M tokens/day burst 10M")
			require.NoError(t, q.Do(bg, quota.Cost{"tokens": 100}, func(ctx context.Context) error { return quota.Settle(ctx, quota.Cost{"tokens": 60}) }))
			q.Close()
		}
		for _, key := range server.Admin.Keys(bg, "*").Val() {
			stored += server.Admin.StrLen(bg, key).Val()
		}
		return float64(server.Calls("get")+server.Calls("set")) / float64(requests), stored
	}
	firstCommands, firstStored := use(50)
	use(400)
	commands, stored := use(50)
	assert.InEpsilon(t, firstCommands, commands, 0.25)
	assert.Less(t, stored, 3*firstStored, "after ten times as many")
}
