package pool_test

// These tests are about refusals that name no time.

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// hundredASecond has the ways to open a pool of 16 workers at 100/s.
var hundredASecond = map[string]func(*testing.T, pool.Config, handler) anyPool{
	"Pool": func(t *testing.T, cfg pool.Config, h handler) anyPool {
		cfg.Workers, cfg.Rate = 16, sluice.PerSecond(100)
		return plain.open(t, cfg, h)
	},
	"Keyed": func(t *testing.T, cfg pool.Config, h handler) anyPool {
		cfg.Workers = 16
		return oneKey{openKeyed(t, cfg, pool.PerKey{Rate: sluice.PerSecond(100)}, h), "key"}
	},
	"Quota": func(t *testing.T, cfg pool.Config, h handler) anyPool {
		cfg.Workers, cfg.Limiter = 16, newQuota(t, "100/s burst 1")
		return plain.open(t, cfg, h)
	},
}

// bannedFor is a handler that takes 20 ms, and refuses every call that starts within d.
func bannedFor(d time.Duration, refusals *atomic.Int32) handler {
	begin := time.Now()
	return func(context.Context, int) error {
		banned := time.Since(begin) < d
		time.Sleep(20 * ms)
		if banned {
			refusals.Add(1)
			return sluice.RetryAfter(0, errBoom)
		}
		return nil
	}
}

func TestBanCostsFewCallsAndNoItem(t *testing.T) {
	for name, open := range hundredASecond {
		bubble(t, name, func(t *testing.T) {
			var refusals atomic.Int32
			p, begin := open(t, pool.Config{}, bannedFor(10*time.Second, &refusals)), time.Now()
			submit(t, p, upTo(1000)...)
			require.NoError(t, p.Drain(bg))
			assert.Less(t, refusals.Load(), int32(30))
			assert.Less(t, time.Since(begin), 31*time.Second, "twice the ban, and ten seconds of work")
		})
	}
	bubble(t, "Each, with no rate", func(t *testing.T) {
		var refusals atomic.Int32
		require.NoError(t, pool.Each(bg, pool.Config{Workers: 4}, count(1000), bannedFor(10*time.Second, &refusals)))
		assert.Less(t, refusals.Load(), int32(30))
	})
}

func TestEndlessBanEnds(t *testing.T) {
	for name, open := range hundredASecond {
		bubble(t, name, func(t *testing.T) {
			p, begin := open(t, pool.Config{}, bannedFor(time.Hour, new(atomic.Int32))), time.Now()
			submit(t, p, upTo(1000)...)
			require.ErrorIs(t, p.Drain(bg), errBoom)
			assert.Less(t, time.Since(begin), 10*time.Minute)
			assert.Len(t, p.Close(), 1000)
		})
	}
}

func TestItemsThatAreAlwaysRefusedSlowTheRestLittle(t *testing.T) {
	for name, open := range hundredASecond {
		for _, latency := range []time.Duration{0, 50 * ms} {
			bubble(t, name+"/"+latency.String(), func(t *testing.T) {
				cfg := pool.Config{OnError: func(*sluice.ItemError) error { return nil }}
				p := open(t, cfg, func(_ context.Context, i int) error {
					time.Sleep(latency)
					if i%100 == 50 {
						return sluice.RetryAfter(0, errBoom)
					}
					return nil
				})
				begin := time.Now()
				submit(t, p, upTo(2000)...)
				require.NoError(t, p.Drain(bg))
				assert.EqualValues(t, 20, p.Stats().Failed)
				assert.Greater(t, 1980/time.Since(begin).Seconds(), 80.0)
			})
		}
	}
}

func TestLoneItemWaitsASecondFromItsSecondRefusal(t *testing.T) {
	for name, open := range hundredASecond {
		bubble(t, name, func(t *testing.T) {
			log := newTimeline()
			p := open(t, pool.Config{}, log.record(func(context.Context, int) error { return sluice.RetryAfter(0, errBoom) }))
			require.ErrorIs(t, p.Do(bg, 0), errBoom)
			assert.Equal(t, "0@0s 0@10ms 0@1.01s 0@3.01s 0@7.01s", log.String())
		})
	}
}
