package quota_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/upstream"
	"github.com/sluice/sluice/quota"
)

// tries runs a call that returns the given errors and then nil, and says when it was tried.
func (s *scene) tries(cost quota.Cost, errs ...error) (times []time.Duration, err error) {
	err = s.Do(bg, cost, func(ctx context.Context) error {
		if times = append(times, s.now()); len(times) > len(errs) {
			return nil
		}
		return errs[sluice.Attempt(ctx)-1]
	})
	return times, err
}

func TestARefusalPausesEverybodyAndIsTriedFirst(t *testing.T) {
	play(t, "1/s sliding-log", noMargin, func(s *scene) {
		require.NoError(s.t, s.Do(bg, nil, func(ctx context.Context) error {
			if sluice.Attempt(ctx) == 2 {
				assert.Equal(s.t, 10*time.Second, s.now())
				return nil
			}
			s.expect(bg, nil, nil, 11*time.Second)
			return sluice.RetryAfter(10*time.Second, nil)
		}))
	})
}

func TestARefusedTryGivesBackAllButCalls(t *testing.T) {
	play(t, "2/min sliding-log, 100 tokens/h", noMargin, func(s *scene) {
		times, err := s.tries(tokens(100), sluice.RetryAfter(time.Second, nil), sluice.RetryAfter(time.Second, nil))
		require.NoError(s.t, err)
		assert.Equal(s.t, []time.Duration{0, time.Second, time.Minute}, times)
	})
}

func TestABackoffHoldsUpNobodyElse(t *testing.T) {
	play(t, "100/s sliding-log", quota.Config{Attempts: 3}, func(s *scene) {
		s.callers.Go(func() { time.Sleep(ms); s.expect(bg, nil, nil, ms) })
		again := sluice.Backoff(time.Second, errRefused)
		times, err := s.tries(nil, again, again, again)
		require.ErrorIs(s.t, err, errRefused)
		require.ErrorContains(s.t, err, "3 attempts")
		assert.InDelta(s.t, 1125*ms, times[1], float64(125*ms))
		assert.InDelta(s.t, 2250*ms, times[2]-times[1], float64(250*ms))
	})
}

func TestAPauseOverMaxPauseFailsTheCallAndIsCut(t *testing.T) {
	play(t, "100/s", quota.Config{MaxPause: time.Minute}, func(s *scene) {
		_, err := s.tries(nil, sluice.RetryAfter(time.Hour, errRefused))
		require.ErrorIs(s.t, err, errRefused)
		s.expect(bg, nil, nil, time.Minute)
	})
}

func TestADeadlineWithinAPauseFailsAtOnce(t *testing.T) {
	play(t, "1/s", noMargin, func(s *scene) {
		err := s.Do(s.within(30*time.Second), nil, func(context.Context) error {
			s.expect(s.within(time.Minute), nil, context.DeadlineExceeded, 0) // in line when the pause begins
			return sluice.RetryAfter(time.Hour, errRefused)
		})
		require.ErrorIs(s.t, err, context.DeadlineExceeded)
		require.ErrorIs(s.t, err, errRefused)
		require.ErrorContains(s.t, s.Wait(s.within(30*time.Second)), "paused for another 1h0m0s")
		s.callers.Wait()
		assert.Zero(s.t, s.now())
		assert.EqualValues(s.t, 3, s.Stats().Refused)
		s.expect(s.within(time.Hour+ms), nil, nil, time.Hour)
	})
}

func TestRefusalsThatNameNoTimePauseEverLonger(t *testing.T) {
	play(t, "10/s sliding-log", quota.Config{Attempts: 20}, func(s *scene) {
		bare := sluice.RetryAfter(0, nil)
		times, err := s.tries(nil, bare, bare, bare, bare, bare, bare, bare, bare, bare)
		require.NoError(s.t, err)
		for i, pause := range []time.Duration{100, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000} {
			assert.Equal(s.t, pause*ms, times[i+1]-times[i])
		}
		times, _ = s.tries(nil, bare)
		assert.Equal(s.t, 100*ms, times[1]-times[0], "a success starts it afresh")
	})
}

// ban has callers take turns at qs for three minutes, the first of which refuses every call.
func ban(callers int, qs ...*quota.Quota) (banned, passed int64) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(bg, 3*time.Minute)
	defer cancel()
	var refused, accepted atomic.Int64
	crowd(callers, func(i int) error {
		_ = qs[i%len(qs)].Do(ctx, nil, func(context.Context) error {
			if time.Sleep(30 * ms); time.Since(start) < time.Minute {
				refused.Add(1)
				return sluice.RetryAfter(0, errRefused)
			}
			accepted.Add(1)
			return nil
		})
		return ctx.Err()
	})
	return refused.Load(), accepted.Load()
}

func TestABanCostsFewCalls(t *testing.T) {
	for _, limits := range []string{"5/s", "5/s burst 8"} {
		everywhere(t, func(t *testing.T, store sluice.Store) {
			banned, passed := ban(8, open(t, limits, quota.Config{Store: store}))
			assert.LessOrEqual(t, banned, int64(16))
			assert.Greater(t, passed, int64(350), "it recovers")
		})
	}
}

func TestEachProcessProbesABanByItself(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		banned, passed := ban(3, fleet(t, "5/s", quota.Config{Store: store})...)
		assert.LessOrEqual(t, banned, int64(24))
		assert.Greater(t, passed, int64(300), "it recovers")
	})
}

func TestSlowRefusalsDoNotProlongABan(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		q := open(t, "5/s", quota.Config{Store: store})
		require.NoError(t, q.Do(bg, nil, func(ctx context.Context) error {
			if sluice.Attempt(ctx) > 3 {
				return nil
			}
			time.Sleep(10 * time.Second)
			return sluice.RetryAfter(0, errRefused)
		}))
		ctx, cancel := context.WithTimeout(bg, 1100*ms)
		defer cancel()
		assert.NoError(t, q.Wait(ctx))
	})
}

func TestAdaptiveFindsAHiddenLimit(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		server := upstream.New(upstream.Named("bucket"), 50, 50*ms, 1)
		q := open(t, "500/s burst 50, 1000k/day", quota.Config{Store: store, Adaptive: true})
		ctx, cancel := context.WithTimeout(bg, upstream.Length)
		defer cancel()
		crowd(32, func(int) error {
			return q.Do(ctx, nil, func(context.Context) error {
				if r := server.Call(0); r.Refused {
					return sluice.RetryAfter(r.RetryAfter, errRefused)
				}
				return nil
			})
		})
		score := server.Score()
		assert.Greater(t, score.Used, 88.0)
		assert.Less(t, score.Refused, 3.0)
		assert.InDelta(t, 50, q.Stats().Rate, 20)
	})
}

func TestAdaptiveStaysUnderANewCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, "100/s", quota.Config{Adaptive: true})
		for range 1000 {
			require.NoError(t, q.Do(bg, nil, nothing))
		}
		assert.InDelta(t, 100, q.Stats().Rate, 1e-6)
		require.NoError(t, q.SetLimits(quota.MustParse("20/s")))
		assert.InDelta(t, 20, q.Stats().Rate, 1e-6)
	})
}
