package pool_test

import (
	"context"
	"encoding/json"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/growth"
	"github.com/sluice/sluice/pool"
)

// backOffOnce is a handler whose first try of the chosen items asks for a Backoff.
func backOffOnce(first time.Duration, chosen func(int) bool) handler {
	return func(ctx context.Context, i int) error {
		if chosen(i) && sluice.Attempt(ctx) == 1 {
			return sluice.Backoff(first, errBoom)
		}
		return nil
	}
}

func isFirst(i int) bool { return i == 0 }

func TestBackoffOfNothingIsNil(t *testing.T) { assert.NoError(t, sluice.Backoff(time.Second, nil)) }

func TestBackoffKeepsABackfillAtItsRate(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		const n, ideal = 10_000, 20 * time.Second
		begin := time.Now()
		p := k.open(t, pool.Config{Workers: 8, Rate: sluice.PerSecond(500)}, backOffOnce(time.Second, func(i int) bool { return i%200 == 199 }))
		submit(t, p, upTo(n)...)
		require.NoError(t, p.Drain(bg))
		assert.LessOrEqual(t, time.Since(begin), ideal*1005/1000+1250*ms)
		assert.EqualValues(t, n/200, p.Stats().Retried)
	})
}

func TestBackoffHoldsNoWorkerAndThenGoesFirst(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		cfg := pool.Config{Workers: 1, Rate: sluice.Every(9 * time.Minute), MaxPause: 25 * time.Minute}
		p := k.open(t, cfg, log.record(backOffOnce(30*time.Minute, isFirst)))
		submit(t, p, 0)
		pass(9 * time.Minute)
		submit(t, p, 1, 2, 3)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 1@9m0s 2@18m0s 0@27m0s 3@36m0s", log.String())
	})
}

func TestBackoffDoublesUpToMaxPauseAndSharesAttempts(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1, Attempts: 6, MaxPause: 7 * time.Second}, log.record(func(ctx context.Context, _ int) error {
			if sluice.Attempt(ctx) == 5 {
				return sluice.RetryAfter(time.Second, nil)
			}
			return sluice.Backoff(time.Second, errBoom)
		}))
		submit(t, p, 0)
		require.ErrorIs(t, p.Drain(bg), errBoom)
		require.Len(t, log.starts, 6)
		for i, want := range [][2]float64{{1, 1.25}, {2, 2.5}, {4, 5}, {5.6, 7}, {1, 1}} {
			gap := (log.starts[i+1].at - log.starts[i].at).Seconds()
			assert.True(t, want[0] <= gap && gap <= want[1], "wait %d was %v s", i+1, gap)
		}
	})
}

func TestDelayedItemsCountTowardQueue(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 4, Queue: 2}, backOffOnce(time.Minute, anyItem))
		submit(t, p, 0, 1)
		synctest.Wait()
		require.ErrorIs(t, p.TrySubmit(bg, 2), sluice.ErrFull)
		assert.Equal(t, 2, p.Stats().Waiting)
		assert.Equal(t, []int{0, 1}, p.Close())
	})
}

func TestOneRefusingKeyDoesNotEndTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := 0
		cfg := pool.Config{Workers: 8, OnError: func(e *sluice.ItemError) error {
			reported++
			assert.Equal(t, sluice.ItemError{Key: "dead", Item: -1, Attempts: 5, Err: e.Err}, *e)
			assert.ErrorIs(t, e, errBoom)
			return nil
		}}
		k := openKeyed(t, cfg, pool.PerKey{Rate: sluice.PerSecond(2)}, func(_ context.Context, i int) error {
			if i < 0 {
				return sluice.RetryAfter(time.Second, errBoom)
			}
			return nil
		})
		for range 120 {
			for key, item := range map[string]int{"a": 1, "b": 1, "dead": -1} {
				require.NoError(t, k.Submit(bg, key, item))
			}
		}
		require.NoError(t, k.Drain(bg))
		assert.Equal(t, 120, reported)
		assert.EqualValues(t, 240, k.Stats().Completed)
		assert.EqualValues(t, 120, k.Stats().Failed)
		assert.Nil(t, k.Close())
	})
}

func TestOnErrorRemovesADeadKeyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var k *pool.Keyed[int]
		var removed []int
		begin := time.Now()
		k = openKeyed(t, pool.Config{Workers: 2, OnError: func(e *sluice.ItemError) error {
			removed = k.Remove(e.Key)
			return nil
		}}, pool.PerKey{Rate: sluice.PerSecond(1)}, func(_ context.Context, i int) error {
			return []error{sluice.Backoff(time.Hour, errBoom), errBoom}[i]
		})
		submit(t, oneKey{k, "dead"}, upTo(5000)...)
		require.NoError(t, k.Drain(bg))
		assert.Equal(t, append([]int{0}, upTo(5000)[2:]...), removed)
		assert.Equal(t, time.Second, time.Since(begin))
		assert.Nil(t, k.Remove("unknown"))
	})
}

func TestOnErrorHearsOfPanicsOneAtATimeAndSlowsThePool(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var inside, started atomic.Int32
		heard := 0
		p := k.open(t, pool.Config{Workers: 4, OnError: func(e *sluice.ItemError) error {
			assert.EqualValues(t, 1, inside.Add(1))
			defer inside.Add(-1)
			var panicked *sluice.PanicError
			time.Sleep(time.Second)
			assert.LessOrEqual(t, int(started.Load()), heard+4)
			heard++
			assert.ErrorAs(t, e, &panicked)
			return nil
		}}, func(_ context.Context, i int) error {
			if started.Add(1); i%2 == 0 {
				runtime.Goexit()
			}
			panic(sluice.RetryAfter(0, nil))
		})
		submit(t, p, upTo(20)...)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, 20, heard)
	})
}

func TestOnErrorStopsThePool(t *testing.T) {
	for name, stop := range map[string]func() error{"error": func() error { return io.EOF }, "panic": func() error { panic(io.EOF) }} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				var heard []any
				p := k.open(t, pool.Config{Workers: 3, OnError: func(e *sluice.ItemError) error {
					heard = append(heard, e.Item)
					if time.Sleep(time.Second); e.Item == 0 {
						return nil
					}
					return stop()
				}}, follow([]step{{ms, errBoom}, {2 * ms, errBoom}, {3 * ms, errBoom}, {runs: time.Hour}}))
				submit(t, p, upTo(5)...)
				require.ErrorIs(t, p.Drain(bg), io.EOF)
				assert.Equal(t, []any{0, 1}, heard)
				assert.EqualValues(t, 2, p.Stats().Failed)
				assert.Equal(t, []int{1, 2, 3, 4}, p.Close(), "refused, not yet reported, cancelled and unstarted")
			})
		})
	}
}

func TestCauseIsWhatStoppedThePool(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		causes := make(chan error, 3)
		p := k.open(t, pool.Config{Workers: 4}, func(ctx context.Context, i int) error {
			if i == 0 {
				time.Sleep(time.Second)
				return errBoom
			}
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return nil
		})
		submit(t, p, 0, 1)
		mine, cancel := context.WithCancel(bg)
		defer cancel()
		go func() { assert.NoError(t, p.Do(mine, 2)) }()
		require.NoError(t, p.Do(bg, 3))
		for range 3 {
			assert.Same(t, errBoom, <-causes)
		}
		<-p.Done()
	})
}

func TestContextOfAnEarlierItemIsNoFanOut(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var leaked context.Context
		p := k.open(t, pool.Config{Workers: 1, Queue: 2}, func(ctx context.Context, i int) error {
			if i == 0 {
				leaked = context.WithoutCancel(ctx)
				return nil
			}
			return hang(ctx, i)
		})
		submit(t, p, 0, 1, 2, 3)
		synctest.Wait()
		late := block(t, func() error { return p.Submit(leaked, 4) })
		assert.Equal(t, []int{1, 2, 3}, p.Close())
		assert.ErrorIs(t, <-late, sluice.ErrClosed)
	})
}

func TestTokenGrantedAsAPauseBeginsIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, charges := newTimeline(), 0
		slow := limiterFunc(func(context.Context) error {
			charges++
			time.Sleep(2 * ms)
			return nil
		})
		p := plain.open(t, pool.Config{Workers: 2, Limiter: slow}, log.record(refuseOnce(map[int]refusal{0: {ms, time.Second}})))
		submit(t, p, 0, 1)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@2ms 0@1.003s 1@1.005s", log.String())
		assert.Equal(t, 3, charges)
	})
}

func TestManyRetriesCostAlike(t *testing.T) {
	for name, again := range map[string]error{"RetryAfter": sluice.RetryAfter(time.Second, nil), "Backoff": sluice.Backoff(time.Second, errBoom)} {
		t.Run(name, func(t *testing.T) {
			growth.AssertLinear(t, 500, func(t *testing.T, n int) {
				p := plain.open(t, pool.Config{Workers: n}, func(ctx context.Context, i int) error {
					if sluice.Attempt(ctx) > 1 {
						return nil
					}
					time.Sleep(time.Duration(1 + i))
					return again
				})
				submit(t, p, upTo(n)...)
				require.NoError(t, p.Drain(bg))
			})
		})
	}
}

func TestConfigWithCallbacksIsStillJSON(t *testing.T) {
	text, err := json.Marshal(pool.Config{Workers: 3, Rate: sluice.PerSecond(5), OnError: func(*sluice.ItemError) error { return nil }})
	require.NoError(t, err)
	var back pool.Config
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, pool.Config{Workers: 3, Rate: sluice.PerSecond(5)}, back)
}

func TestBackoffsAtMaxPauseKeepTheirJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newTimeline()
		require.NoError(t, pool.Each(bg, pool.Config{Workers: 100, MaxPause: 10 * time.Second}, count(100), log.record(backOffOnce(time.Hour, anyItem))))
		first, last := log.starts[100].at, log.starts[199].at
		assert.GreaterOrEqual(t, first, 8*time.Second)
		assert.LessOrEqual(t, last, 10*time.Second)
		assert.Greater(t, last-first, time.Second)
	})
}
