package quota_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

// prompt is an item that costs so many tokens.
type prompt int

func (p prompt) Cost() quota.Cost { return tokens(int(p)) }

func TestAPoolWithMixedCostsUsesADistantWindow(t *testing.T) {
	for roundTrip, share := range map[time.Duration]float64{20 * ms: 0.85, 100 * ms: 0.80} {
		synctest.Test(t, func(t *testing.T) {
			const limits = "100k tokens/s"
			q, server := open(t, limits, quota.Config{Store: quotatest.NewFar(quotatest.Memory(t), roundTrip)}), quotatest.NewUpstream(quota.MustParse(limits))
			rng, end := rand.New(rand.NewPCG(1, 2)), time.Now().Add(30*time.Second)
			prompts := func(yield func(prompt) bool) {
				for time.Now().Before(end) {
					p := prompt(1 + rng.IntN(1000))
					if rng.IntN(10) == 0 {
						p = prompt(5000 + rng.IntN(5000))
					}
					if !yield(p) {
						return
					}
				}
			}
			start := time.Now()
			require.NoError(t, pool.Each(bg, pool.Config{Workers: 64, Limiter: q}, prompts, func(_ context.Context, p prompt) error {
				server.Arrive(int(p))
				time.Sleep(10 * ms)
				return nil
			}))
			assert.Zero(t, server.Refused())
			assert.Greater(t, float64(server.Accepted("tokens"))/time.Since(start).Seconds()/100_000, share, roundTrip)
		})
	}
}

func TestUrgentWorkDoesNotSlowADistantDispatchersBulk(t *testing.T) {
	bulkDone := func(urgentEvery time.Duration) (done int64) {
		synctest.Test(t, func(t *testing.T) {
			q := open(t, "100k/s burst 100k", quota.Config{Store: quotatest.NewFar(quotatest.Memory(t), 20*ms)})
			var bulk atomic.Int64
			d, err := priority.New(bg, priority.Config[bool]{
				Limits: priority.Limits{Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk"}}}, Workers: 32, Limiter: q,
			}, func(_ context.Context, urgent bool) error {
				if time.Sleep(10 * ms); !urgent {
					bulk.Add(1)
				}
				return nil
			})
			require.NoError(t, err)
			var submitters sync.WaitGroup
			submitters.Go(func() {
				for d.Submit(bg, "bulk", false) == nil {
					continue
				}
			})
			for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(urgentEvery) {
				require.NoError(t, d.Submit(bg, "urgent", true))
			}
			done = bulk.Load()
			d.Close()
			submitters.Wait()
		})
		return done
	}
	alone := bulkDone(3 * time.Second)
	assert.Greater(t, alone, int64(3*2400))
	assert.Greater(t, bulkDone(20*ms), alone*9/10)
}

func TestACrowdOfKeyLimitersGetsTheRateAndAsksLittle(t *testing.T) {
	for waiters, rate := range map[int]int{600: 20, 2000: 100} {
		synctest.Test(t, func(t *testing.T) {
			far := quotatest.NewFar(quotatest.Memory(t), ms)
			ctx, cancel := context.WithTimeout(bg, 10*time.Second)
			defer cancel()
			var grants atomic.Int64
			crowd(waiters, func(int) error {
				k, err := sluice.ForKey(far, "k", sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(rate), Burst: 1})
				if err == nil {
					err = k.Wait(ctx)
				}
				if err == nil {
					grants.Add(1)
				}
				return err
			})
			assert.GreaterOrEqual(t, grants.Load(), int64(rate*10*99/100))
			assert.Less(t, far.Requests.Load(), int64(waiters*40), "each soon asks about once a second")
			time.Sleep(time.Second) // for their last requests
		})
	}
}

// Spare calls widen the Margin of the request that the refund rides in.
func TestARefundBesideSpareCallsIsWhole(t *testing.T) {
	for _, algorithm := range []string{"sliding-window", "sliding-log"} {
		t.Run(algorithm, func(t *testing.T) {
			everywhere(t, func(t *testing.T, store sluice.Store) {
				q := open(t, "1000/s burst 1000, 100k tokens/min "+algorithm, quota.Config{Store: store})
				done := make(chan error)
				go func() {
					done <- q.Do(bg, tokens(90_000), func(ctx context.Context) error {
						time.Sleep(5 * time.Second)
						return quota.Settle(ctx, tokens(0))
					})
				}()
				time.Sleep(4 * time.Second)
				ctx := within(t, 2*time.Second)
				crowd(1, func(int) error { time.Sleep(2 * ms); return q.Do(ctx, tokens(1), nothing) })
				require.NoError(t, <-done)
				assert.NoError(t, q.Do(within(t, time.Second), tokens(90_000), nothing), "the 90,000 were given back")
			})
		})
	}
}

func TestARefundBesideSpareCallsLeavesOthersTokensAlone(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		const limits = "1000/s burst 1000, 100k tokens/min"
		q, upstream := open(t, limits, quota.Config{Store: store}), quotatest.NewUpstream(quota.MustParse(limits))
		use := func(n int) error {
			return q.Do(bg, tokens(n), func(context.Context) error { upstream.Arrive(n); return nil })
		}
		go func() {
			assert.NoError(t, q.Do(bg, tokens(50_000), func(ctx context.Context) error {
				time.Sleep(20 * time.Second)
				return quota.Settle(ctx, tokens(0))
			}))
		}()
		time.Sleep(15 * time.Second)
		require.NoError(t, use(45_000))
		time.Sleep(4 * time.Second)
		for range 1000 {
			time.Sleep(2 * ms)
			require.NoError(t, use(1))
		}
		require.NoError(t, use(90_000))
		assert.Zero(t, upstream.Refused())
	})
}

// Such limits are slow on average, but may be used as fast as items come.
func TestAPoolStartsManyItemsInARoundTripWhereThereIsRoom(t *testing.T) {
	for limits, inFlight := range map[string]int{"50k/day": 0, "": 64} {
		synctest.Test(t, func(t *testing.T) {
			q := open(t, limits, quota.Config{Store: quotatest.NewFar(quotatest.Memory(t), 20*ms), InFlight: inFlight})
			start := time.Now()
			require.NoError(t, pool.Each(bg, pool.Config{Workers: 64, Limiter: q}, slices.Values(make([]int, 3200)), func(context.Context, int) error {
				time.Sleep(100*ms + rand.N(200*ms))
				return nil
			}))
			assert.Less(t, time.Since(start), 15*time.Second, "the workers need 10 s, and one in each round trip would take 64")
		})
	}
}

func TestChatsCostALargeBulkItemNothingBesideAnotherDispatcher(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		var ds []*priority.Dispatcher[prompt]
		for _, q := range fleet(t, "90k tokens/min burst 90k", quota.Config{Store: store})[:2] {
			d, err := priority.New(bg, priority.Config[prompt]{
				Limits: priority.Limits{Tiers: []priority.Tier{{Name: "chat"}, {Name: "bulk"}}}, Workers: 8, Limiter: q,
			}, func(context.Context, prompt) error { return nil })
			require.NoError(t, err)
			defer d.Close()
			ds = append(ds, d)
		}
		for range 1000 {
			require.NoError(t, ds[0].Submit(bg, "bulk", 2000))
		}
		time.Sleep(time.Minute)
		require.NoError(t, ds[1].Submit(bg, "bulk", 20_000)) // which takes 13 s to earn
		for range 25 {
			require.NoError(t, ds[1].Do(within(t, 100*ms), "chat", 100))
			time.Sleep(time.Second)
		}
		assert.EqualValues(t, 1, ds[1].Stats()["bulk"].Completed)
	})
}
