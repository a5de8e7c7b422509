package pool_test

// These tests run on the real clock, for true contention and late timers. A
// slow machine cannot break their bounds.

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// tally counts something for each item.
type tally []atomic.Int32

func (c tally) add(_ context.Context, i int) error {
	c[i].Add(1)
	return nil
}

func (c tally) requireAll(t *testing.T, want int32) {
	t.Helper()
	for i := range c {
		if got := c[i].Load(); got != want {
			t.Fatalf("item %d: counted %d, want %d", i, got, want)
		}
	}
}

func TestNoWakeUpIsLost(t *testing.T) {
	bothLive(t, func(t *testing.T, k kind) {
		const submitters = 8
		runs := make(tally, 100_000)
		p := k.open(t, pool.Config{Workers: 100, Queue: 5}, runs.add)
		var wg sync.WaitGroup
		for first := range submitters {
			wg.Go(func() {
				for i := first; i < len(runs); i += submitters {
					assert.NoError(t, p.Submit(bg, i))
				}
			})
		}
		wg.Wait()
		require.NoError(t, p.Drain(bg))
		runs.requireAll(t, 1)
	})
}

func TestSubmitRacesClose(t *testing.T) {
	bothLive(t, func(t *testing.T, k kind) {
		const submitters, each = 50, 20
		for round := range 40 {
			// Each item is refused, completed or returned: one of the three.
			fates, underWay := make(tally, submitters*each), make(chan struct{})
			signal := sync.OnceFunc(func() { close(underWay) })
			cfg := pool.Config{Workers: 4, Queue: 8}
			if round%2 == 1 {
				cfg.Rate = sluice.PerSecond(100_000)
			}
			var calls atomic.Int32
			p := k.open(t, cfg, func(ctx context.Context, i int) error {
				if int(calls.Add(1)) > 5*round {
					signal()
				}
				if i%7 == 0 && sluice.Attempt(ctx) == 1 {
					return sluice.RetryAfter(time.Microsecond, nil)
				}
				if runtime.Gosched(); ctx.Err() != nil {
					return ctx.Err()
				}
				return fates.add(ctx, i)
			})
			var wg sync.WaitGroup
			for s := range submitters {
				wg.Go(func() {
					ctx, cancel := context.WithCancel(bg)
					defer cancel()
					if s%5 == 0 {
						wg.Go(cancel)
					}
					for i := s * each; i < (s+1)*each; i++ {
						if p.Submit(ctx, i) != nil {
							fates[i].Add(1)
						}
					}
				})
			}
			for range 2 {
				wg.Go(func() {
					<-underWay
					for _, i := range p.Close() {
						fates[i].Add(1)
					}
				})
			}
			wg.Wait()
			fates.requireAll(t, 1)
		}
	})
}

func TestNeverOverUnderContention(t *testing.T) {
	const interval, workers = 50 * time.Microsecond, 8
	for name, open := range pacers {
		t.Run(name, func(t *testing.T) {
			var started, running atomic.Int64
			begin := time.Now()
			p := open(t, workers, sluice.Every(interval), func(context.Context, int) error {
				defer running.Add(-1)
				assert.LessOrEqual(t, running.Add(1), int64(workers))
				assert.LessOrEqual(t, started.Add(1), 1+int64(time.Since(begin)/interval))
				runtime.Gosched()
				return nil
			})
			var wg sync.WaitGroup
			for range 16 {
				wg.Go(func() {
					for i := range 125 {
						assert.NoError(t, p.Submit(bg, i))
					}
				})
			}
			wg.Wait()
			require.NoError(t, p.Drain(bg))
			assert.EqualValues(t, 2000, started.Load())
		})
	}
}

// While other keys keep the pool behind, a key that was held up by its own pause
// or handler has been owed nothing, and must come back evenly spaced.
func TestHeldKeyGetsNoLateTokensOfOthers(t *testing.T) {
	const interval, hold = 2 * ms, 60 * ms
	for _, by := range []string{"a pause", "its handler"} {
		t.Run(by, func(t *testing.T) {
			var k *pool.Keyed[int]
			var freed time.Time
			done := make(chan struct{})
			k = openKeyed(t, pool.Config{Workers: 64}, lax, func(ctx context.Context, i int) error {
				switch {
				case i < 0:
					_ = k.Submit(ctx, strconv.Itoa(i), i) // fails only at the end
				case i > 0:
					assert.GreaterOrEqual(t, time.Since(freed), time.Duration(i-1)*interval, "item %d", i)
					if i == 5 {
						close(done)
					}
				case by == "a pause":
					freed = time.Now().Add(hold)
					k.Pause("held", hold)
				default:
					time.Sleep(hold)
					freed = time.Now()
				}
				return nil
			})
			require.NoError(t, k.Override("held", pool.PerKey{Rate: sluice.Every(interval), Burst: 1, Workers: 1}))
			submit(t, oneKey{k, "busy"}, -1, -2, -3, -4)
			submit(t, oneKey{k, "held"}, upTo(6)...)
			<-done
		})
	}
}

func TestMapKeepsOrderUnderContention(t *testing.T) {
	const n = 20_000
	for _, cfg := range []pool.Config{{Workers: 1, Queue: 1}, {Workers: 16, Queue: 3}, {Workers: 100}} {
		got, err := collect(t, pool.Map(bg, cfg, new(endless).all, echo(func(_ context.Context, i int) error {
			if i%3 == 0 {
				runtime.Gosched()
			}
			if i >= n {
				return errBoom
			}
			return nil
		})))
		require.ErrorIs(t, err, errBoom)
		require.Equal(t, upTo(n), got)
	}
}
