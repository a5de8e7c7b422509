package pool_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/tokenchan"
)

func TestStarts(t *testing.T) {
	second := sluice.PerSecond(1)
	for name, tc := range map[string]struct {
		cfg        pool.Config
		idle, work time.Duration
		want       string
	}{
		"unpaced":            {pool.Config{Workers: 2}, 0, time.Second, "0@0s 1@0s 2@1s 3@1s 4@2s"},
		"evenly spaced":      {pool.Config{Workers: 9, Rate: sluice.PerSecond(10)}, 0, time.Minute, "0@0s 1@100ms 2@200ms 3@300ms 4@400ms"},
		"burst":              {pool.Config{Workers: 9, Rate: second, Burst: 3}, 0, 0, "0@0s 1@0s 2@0s 3@1s 4@2s"},
		"idling earns burst": {pool.Config{Workers: 9, Rate: second, Burst: 3}, 30 * time.Second, 0, "0@30s 1@30s 2@30s 3@31s 4@32s"},
		"rate binds":         {pool.Config{Workers: 1, Rate: second}, 0, 900 * ms, "0@0s 1@1s 2@2s 3@3s 4@4s"},
		"workers bind":       {pool.Config{Workers: 2, Rate: second}, 0, 5 * time.Second, "0@0s 1@1s 2@5s 3@6s 4@10s"},
		"short queue":        {pool.Config{Workers: 9, Rate: second, Queue: 1}, 0, 0, "0@0s 1@1s 2@2s 3@3s 4@4s"},
		"daily":              {pool.Config{Workers: 1, Rate: sluice.Every(24 * time.Hour)}, 0, 0, "0@0s 1@24h0m0s 2@48h0m0s 3@72h0m0s 4@96h0m0s"},
		"odd interval":       {pool.Config{Workers: 1, Rate: sluice.Rate{N: 10, Per: 13 * time.Second}}, 0, 0, "0@0s 1@1.3s 2@2.6s 3@3.9s 4@5.2s"},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				log := newTimeline()
				p := k.open(t, tc.cfg, log.record(take(tc.work)))
				pass(tc.idle)
				submit(t, p, upTo(5)...)
				require.NoError(t, p.Drain(bg))
				assert.Equal(t, tc.want, log.String())
			})
		})
	}
}

// pacers opens a pool at a rate, for each place where a rate can be set.
var pacers = map[string]func(*testing.T, int, sluice.Rate, handler) anyPool{
	"Pool": func(t *testing.T, workers int, r sluice.Rate, h handler) anyPool {
		return plain.open(t, pool.Config{Workers: workers, Rate: r}, h)
	},
	"Keyed": func(t *testing.T, workers int, r sluice.Rate, h handler) anyPool {
		return keyed.open(t, pool.Config{Workers: workers, Rate: r}, h)
	},
	"PerKey": func(t *testing.T, workers int, r sluice.Rate, h handler) anyPool {
		return oneKey{openKeyed(t, pool.Config{Workers: workers}, pool.PerKey{Rate: r}, h), "key"}
	},
}

func TestStalledWorkersHoardNoTokens(t *testing.T) {
	for name, open := range pacers {
		bubble(t, name, func(t *testing.T) {
			log := newTimeline()
			p := open(t, 5, sluice.PerSecond(1), log.record(func(context.Context, int) error {
				time.Sleep(30*time.Second - log.now())
				return nil
			}))
			submit(t, p, upTo(10)...)
			require.NoError(t, p.Drain(bg))
			assert.Equal(t, "0@0s 1@1s 2@2s 3@3s 4@4s 5@30s 6@31s 7@32s 8@33s 9@34s", log.String())
		})
	}
}

func TestHighRatesAreDeliveredInFull(t *testing.T) {
	for name, open := range pacers {
		for _, perSecond := range []int{3_000, 30_000, 1_000_000} {
			rate := sluice.PerSecond(perSecond)
			bubble(t, name+" "+rate.String(), func(t *testing.T) {
				const n = 3000
				p, begin := open(t, 4, rate, succeed), time.Now()
				submit(t, p, upTo(n+1)...)
				require.NoError(t, p.Drain(bg))
				ideal := n * time.Second / time.Duration(perSecond)
				assert.GreaterOrEqual(t, time.Since(begin), ideal)
				assert.LessOrEqual(t, time.Since(begin), ideal+ms)
			})
		}
	}
}

// A pool that woke even once a second could not get through the century.
func TestIdlePoolSleeps(t *testing.T) {
	for name, open := range pacers {
		bubble(t, name, func(t *testing.T) {
			p := open(t, 4, sluice.PerSecond(1000), succeed)
			submit(t, p, upTo(10)...)
			pass(100 * 365 * 24 * time.Hour)
			submit(t, p, upTo(10)...)
			synctest.Wait()
			assert.EqualValues(t, 11, p.Stats().Completed)
		})
	}
}

func newBucket(t *testing.T, r sluice.Rate) *tokenchan.Bucket {
	t.Helper()
	b, err := tokenchan.New(tokenchan.Config{Rate: r})
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func TestSharedLimiter(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log, shared := newTimeline(), newBucket(t, sluice.PerSecond(1))
		cfg := pool.Config{Workers: 8, Limiter: shared}
		a, b := k.open(t, cfg, log.record(succeed)), k.open(t, cfg, log.record(succeed))
		submit(t, a, 0, 1, 2)
		synctest.Wait()
		submit(t, b, 10, 11)
		require.NoError(t, errors.Join(a.Drain(bg), b.Drain(bg)))
		assert.Equal(t, "0@0s 1@1s 10@2s 2@3s 11@4s", log.String())
		assert.EqualValues(t, 5, shared.Stats().Admitted, "one token for each start")
		a.Close()
		assert.NoError(t, shared.Wait(bg), "the Limiter stays the caller's")
	})
}

func TestChangeOfRateReachesWaitingItems(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log, limit := newTimeline(), newBucket(t, sluice.PerMinute(1))
		p := k.open(t, pool.Config{Workers: 2, Limiter: limit}, log.record(succeed))
		submit(t, p, 0, 1, 2)
		synctest.Wait()
		require.NoError(t, limit.SetRate(sluice.PerSecond(100)))
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 1@10ms 2@20ms", log.String())
	})
}

// The limiter of x/time fails at once if its wait would pass the deadline.
func TestLimiterSeesNoDeadline(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		ctx, cancel := context.WithTimeout(bg, time.Hour)
		defer cancel()
		p := k.openUnder(ctx, t, pool.Config{Workers: 1, Limiter: limiterFunc(func(ctx context.Context) error {
			if _, ok := ctx.Deadline(); ok {
				return errBoom
			}
			return nil
		})}, succeed)
		submit(t, p, 0)
		assert.NoError(t, p.Drain(bg))
	})
}

func TestSetWorkers(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1}, log.record(take(10*time.Second)))
		submit(t, p, upTo(7)...)
		pass(time.Second)
		require.NoError(t, p.SetWorkers(3))
		pass(time.Second)
		require.NoError(t, p.SetWorkers(1))
		assertInvalid(t, p.SetWorkers(0), "Workers")
		pass(20 * time.Second)
		require.NoError(t, p.SetWorkers(4))
		require.NoError(t, p.Drain(bg), "no handler is interrupted")
		assert.Equal(t, "0@0s 1@1s 2@1s 3@11s 4@21s 5@22s 6@22s", log.String())
		assert.ErrorIs(t, p.SetWorkers(2), sluice.ErrClosed)
	})
}

func TestLoweringWorkersGivesUpTheWaitForAToken(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log, limit := newTimeline(), newBucket(t, sluice.PerSecond(1))
		p := k.open(t, pool.Config{Workers: 2, Limiter: limit}, log.record(take(5*time.Second)))
		submit(t, p, 0, 1)
		pass(500 * ms)
		require.NoError(t, p.SetWorkers(1))
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 1@5s", log.String())
		assert.EqualValues(t, 2, limit.Stats().Admitted)
	})
}

func TestStats(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 2, Rate: sluice.PerSecond(1), Queue: 3}, func(ctx context.Context, i int) error {
			return []handler{succeed, hang, hang}[i](ctx, i)
		})
		submit(t, p, 0, 1, 2, 3)
		synctest.Wait()
		require.ErrorIs(t, p.TrySubmit(bg, 4), sluice.ErrFull)
		pass(time.Minute)
		want := sluice.Stats{Admitted: 4, Refused: 1, Completed: 1, Waiting: 1, Running: 2, Waited: 3 * time.Second}
		assert.Equal(t, want, p.Stats())
		p.Close()
		want.Failed, want.Waiting, want.Running = 2, 0, 0
		assert.Equal(t, want, p.Stats())
	})
}

func TestUnpacedPoolReportsNoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := plain.open(t, pool.Config{Workers: 1, Queue: 1}, take(time.Second))
		submit(t, p, upTo(5)...)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, sluice.Stats{Admitted: 5, Completed: 5}, p.Stats())
	})
}
