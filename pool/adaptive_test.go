package pool_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/pool"
)

var errTooMany = errors.New("too many requests")

// adaptivePool is a Pool, or one key of a Keyed, that adapts below a ceiling.
type adaptivePool struct {
	anyPool
	rate func() float64
}

// bothAdaptive runs test in a bubble for each of the two. open takes the ceiling as cfg.Rate.
func bothAdaptive(t *testing.T, test func(t *testing.T, open func(pool.Config, handler) adaptivePool)) {
	bubble(t, "Pool", func(t *testing.T) {
		test(t, func(cfg pool.Config, h handler) adaptivePool {
			cfg.Adaptive = true
			p, err := pool.New(bg, cfg, h)
			require.NoError(t, err)
			t.Cleanup(func() { p.Close() })
			return adaptivePool{p, func() float64 { return p.Stats().Rate }}
		})
	})
	bubble(t, "Keyed", func(t *testing.T) {
		test(t, func(cfg pool.Config, h handler) adaptivePool {
			each := pool.PerKey{Rate: cfg.Rate, Adaptive: true}
			cfg.Rate = sluice.Rate{}
			k := openKeyed(t, cfg, each, h)
			return adaptivePool{oneKey{k, "a"}, func() float64 { return k.Rate("a") }}
		})
	})
}

// keepFull submits items until the pool is closed.
func keepFull(p anyPool) {
	go func() {
		for i := 0; p.Submit(bg, i) == nil; i++ { //nolint:revive // the loop is the work
		}
	}()
}

func calling(s *upstream.Server) handler {
	return func(context.Context, int) error {
		if reply := s.Call(0); reply.Refused {
			return sluice.RetryAfter(reply.RetryAfter, errTooMany)
		}
		return nil
	}
}

func TestAdaptiveFindsAHiddenLimitWithoutUsingAttempts(t *testing.T) {
	for _, kind := range upstream.Kinds() {
		if kind.Bounded || kind.Clients > 1 {
			continue
		}
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
				s := upstream.New(kind, 20, 150*ms, 3)
				cfg := pool.Config{Workers: 64, Queue: 256, Rate: sluice.PerSecond(200)}
				if kind.Noise == 0 {
					cfg.Attempts = 1
				}
				p := open(cfg, calling(s))
				keepFull(p)
				pass(upstream.Length)
				assert.Zero(t, p.Stats().Failed)
				assert.Greater(t, s.Score().Used, 80.0)
				assert.Less(t, s.Score().Refused, 4.0)
			})
		})
	}
}

func TestAdaptiveBlamesNoItemWhileItsFirstRateComesDown(t *testing.T) {
	for _, limit := range []int{7, 23, 40, 90} {
		for _, latency := range []time.Duration{0, 11 * ms, 40 * ms, 170 * ms} {
			bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
				server, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(limit), Burst: limit})
				require.NoError(t, err)
				p := open(pool.Config{Workers: 32, Rate: sluice.PerSecond(500), Attempts: 1}, func(context.Context, int) error {
					defer time.Sleep(latency)
					if !server.Allow() {
						return sluice.RetryAfter(0, errTooMany)
					}
					return nil
				})
				submit(t, p, upTo(10*limit)...)
				assert.NoError(t, p.Drain(bg), "%d/s and %v", limit, latency)
			})
		}
	}
}

func TestAdaptiveKeepsToTheCeilingAndToRetryAfter(t *testing.T) {
	bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
		var mu sync.Mutex
		var calls int
		notBefore := time.Now()
		keepFull(open(pool.Config{Workers: 8, Queue: 8, Rate: sluice.PerSecond(50)}, func(context.Context, int) error {
			mu.Lock()
			defer mu.Unlock()
			assert.False(t, time.Now().Before(notBefore))
			notBefore = time.Now().Add(20 * ms)
			if calls++; calls%5000 == 0 {
				wait := time.Duration(calls/5000) * 700 * ms
				notBefore = time.Now().Add(wait)
				return sluice.RetryAfter(wait, errTooMany)
			}
			return nil
		}))
		pass(10 * time.Minute)
		mu.Lock()
		defer mu.Unlock()
		assert.Greater(t, calls, 28_000)
	})
}

func TestAdaptiveRecoversAfterABan(t *testing.T) {
	bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
		var banned atomic.Bool
		var refused atomic.Int64
		cfg := pool.Config{Workers: 8, Queue: 64, Rate: sluice.PerSecond(40), OnError: func(*sluice.ItemError) error { return nil }}
		p := open(cfg, func(context.Context, int) error {
			if banned.Load() {
				refused.Add(1)
				return sluice.RetryAfter(0, errTooMany)
			}
			return nil
		})
		keepFull(p)
		pass(3 * time.Minute)
		banned.Store(true)
		pass(time.Hour)
		assert.InDelta(t, 80, refused.Load(), 10, "one a minute, after the first twenty or so")
		banned.Store(false)
		pass(61 * time.Second)
		assert.Greater(t, p.rate(), 36.0)
	})
}

func TestAdaptiveGivesUpOnAnUpstreamThatRefusesEverything(t *testing.T) {
	bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
		p := open(pool.Config{Workers: 1, Rate: sluice.PerSecond(40), Attempts: 3}, func(context.Context, int) error {
			return sluice.RetryAfter(0, errTooMany)
		})
		began := time.Now()
		submit(t, p, 1)
		require.ErrorIs(t, p.Drain(bg), errTooMany)
		assert.InDelta(t, 5.5, time.Since(began).Minutes(), 1)
	})
}

func TestAdaptiveLearnsNothingFromIdleTimeOrFewWorkers(t *testing.T) {
	bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
		bursty := open(pool.Config{Workers: 8, Queue: 8, Rate: sluice.PerSecond(400)}, take(10*ms))
		short := open(pool.Config{Workers: 2, Queue: 8, Rate: sluice.PerSecond(400)}, take(time.Second))
		keepFull(short)
		var want [2]float64
		for i := range 100 {
			submit(t, bursty, upTo(8)...)
			pass(5 * time.Second)
			if i == 0 { // the very first calls did wait for the rate
				want = [2]float64{bursty.rate(), short.rate()}
			}
		}
		assert.Equal(t, want, [2]float64{bursty.rate(), short.rate()})
		assert.Less(t, max(want[0], want[1]), 30.0)
	})
}

func TestItemsThatAreAlwaysRefusedDoNotSlowTheRest(t *testing.T) {
	const items = 3000
	for name, bad := range map[string]func(int) bool{
		"the first":     func(i int) bool { return i == 0 },
		"an early one":  func(i int) bool { return i == 7 },
		"a late one":    func(i int) bool { return i == 1500 },
		"three at once": func(i int) bool { return i/3 == 300 },
		"one in 100":    func(i int) bool { return i%100 == 10 },
		"one in 25":     func(i int) bool { return i%25 == 10 },
	} {
		for _, workers := range []int{1, 16} {
			t.Run(name+"/"+strconv.Itoa(workers), func(t *testing.T) {
				bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
					var tries, lastGood atomic.Int64
					began := time.Now()
					cfg := pool.Config{Workers: workers, Queue: items, Rate: sluice.PerSecond(100), Attempts: 3}
					cfg.OnError = func(e *sluice.ItemError) error {
						assert.True(t, bad(e.Item.(int)))
						return nil
					}
					p := open(cfg, func(_ context.Context, i int) error {
						tries.Add(1)
						time.Sleep(time.Duration(workers) * 5 * ms)
						if bad(i) {
							return sluice.RetryAfter(0, errTooMany)
						}
						lastGood.Store(int64(time.Since(began)))
						return nil
					})
					submit(t, p, upTo(items)...)
					require.NoError(t, p.Drain(bg))
					ideal := 1.5 + float64(tries.Load())/100 // the start, and every try at the ceiling
					assert.Less(t, time.Duration(lastGood.Load()).Seconds(), 1.05*ideal)
					assert.Less(t, time.Since(began).Seconds(), 1.1*ideal)
					assert.LessOrEqual(t, p.Stats().Retried, 8*p.Stats().Failed)
				})
			})
		}
	}
}

func TestADozenBadItemsInARowAreNoOutage(t *testing.T) {
	bothAdaptive(t, func(t *testing.T, open func(pool.Config, handler) adaptivePool) {
		cfg := pool.Config{Workers: 8, Queue: 2000, Rate: sluice.PerSecond(20), OnError: func(*sluice.ItemError) error { return nil }}
		p := open(cfg, func(_ context.Context, i int) error {
			time.Sleep(30 * ms)
			if i >= 1000 && i < 1012 {
				return sluice.RetryAfter(0, errTooMany)
			}
			return nil
		})
		began := time.Now()
		submit(t, p, upTo(2000)...)
		require.NoError(t, p.Drain(bg))
		assert.EqualValues(t, 12, p.Stats().Failed)
		assert.Less(t, time.Since(began), 150*time.Second, "the good items alone take 100 s")
	})
}

func TestEachKeyLearnsItsOwnLimitAndKeepsItWhileIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := []float64{3, 10, 30}
		var handlers []handler
		for _, limit := range limits {
			handlers = append(handlers, calling(upstream.New(upstream.Named("bucket"), limit, 50*ms, 1)))
		}
		k := openKeyed(t, pool.Config{Workers: 16, Queue: 1000}, pool.PerKey{Rate: sluice.PerSecond(100), Adaptive: true},
			func(ctx context.Context, host int) error { return handlers[host](ctx, 0) })
		for host, limit := range limits {
			for range int(8 * limit) {
				require.NoError(t, k.Submit(bg, strconv.Itoa(host), host))
			}
		}
		pass(10*time.Second + 10*time.Minute)
		for host, limit := range limits {
			assert.InEpsilon(t, limit, k.Rate(strconv.Itoa(host)), 0.15)
		}
	})
}

func TestRetryAfterPausesOneKeyUnderASharedAdaptiveLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refused atomic.Int64
		k := openKeyed(t, pool.Config{Workers: 4, Rate: sluice.PerSecond(100), Adaptive: true}, pool.PerKey{Workers: 2, Queue: 8},
			func(_ context.Context, i int) error {
				if i < 0 {
					refused.Add(1)
					return sluice.RetryAfter(10*time.Minute, errTooMany)
				}
				return nil
			})
		keepFull(oneKey{k, "open"})
		pass(10 * time.Second)
		before := k.Stats().Completed
		require.NoError(t, k.Submit(bg, "closed", -1))
		pass(10 * time.Second)
		assert.EqualValues(t, 1, refused.Load())
		assert.Greater(t, k.Stats().Completed-before, uint64(900))
	})
}

func TestASharedLimitJudgesAnItemApartFromItsKeysLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		rate := sluice.PerSecond(100)
		k := openKeyed(t, pool.Config{Workers: 4, Queue: 1000, Rate: rate, Adaptive: true}, pool.PerKey{Rate: rate, Adaptive: true},
			func(context.Context, int) error {
				if down.Load() {
					return sluice.RetryAfter(0, errTooMany)
				}
				return nil
			})
		submit(t, oneKey{k, "a"}, upTo(1000)...)
		pass(time.Minute)
		down.Store(true)
		require.NoError(t, k.Submit(bg, "b", 0))
		pass(time.Minute)
		assert.Less(t, k.Stats().Rate, 1.0, "nothing was accepted meanwhile, so the item is not at fault")
	})
}

func TestManyAdaptiveKeysCostNoGoroutinesAndAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 100_000
		goroutines, heap := liveGoroutines(), liveHeap()
		k := openKeyed(t, pool.Config{Workers: 4}, pool.PerKey{Rate: sluice.PerSecond(10), Adaptive: true}, succeed)
		for i := range keys {
			require.NoError(t, k.Submit(bg, strconv.Itoa(i), i))
		}
		pass(10 * time.Minute)
		assert.Less(t, liveGoroutines()-goroutines, 10)
		held := (liveHeap() - heap) / keys
		assert.Less(t, held, int64(1000))
		pass(time.Hour)
		assert.Less(t, liveHeap()-heap, int64(1<<20))
		runtime.KeepAlive(k)
	})
}
