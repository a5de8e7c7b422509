package quota_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

func TestNewNamesTheBadSetting(t *testing.T) {
	good := quota.MustParse("1/s")
	for field, c := range map[string]quota.Config{
		"Limits":             {},
		`"tokens"`:           {Limits: quota.Limits{"tokens": nil}},
		`""`:                 {Limits: quota.Limits{"": good[quota.Calls]}},
		"Algorithm":          {Limits: quota.Limits{quota.Calls: {{Rate: sluice.PerSecond(1)}}}},
		"Rate":               {Limits: quota.Limits{quota.Calls: {{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(0)}}}},
		"Key":                {Limits: good, Store: quotatest.Memory(t)},
		"Store":              {Limits: good, Store: struct{ sluice.Store }{quotatest.Memory(t)}, Key: "k"},
		"Adaptive":           {Limits: quota.MustParse("5 tokens/s"), Adaptive: true},
		"a nil *meter.Store": {Limits: good, Store: (*meter.Store)(nil), Key: "k"},
		"InFlight":           {InFlight: -1},
		"MaxWait":            {Limits: good, MaxWait: -1},
		"Attempts":           {Limits: good, Attempts: -1},
		"MaxPause":           {Limits: good, MaxPause: -1},
	} {
		_, err := quota.New(c)
		require.ErrorIs(t, err, sluice.ErrInvalid, field)
		require.ErrorContains(t, err, field)
	}
}

func TestCallersGoInOrderWhenEveryLimitHasRoom(t *testing.T) {
	play(t, "2/s sliding-log, 100 tokens/min", noMargin, func(s *scene) {
		s.expect(bg, tokens(10), nil, 0)
		s.expect(bg, tokens(10), nil, 0)
		s.expect(bg, tokens(10), nil, time.Second)
		s.expect(bg, tokens(100), nil, 61*time.Second)
		s.expect(bg, tokens(0), nil, 61*time.Second)
		s.expect(bg, quota.Cost{"tokens": 0, quota.Calls: 2, "ignored": -1}, nil, 62*time.Second)
	})
}

func TestTwoBucketsOnOneUnitCountApart(t *testing.T) {
	play(t, "10/s burst 2, 60/min burst 3", noMargin, func(s *scene) {
		for _, at := range []time.Duration{0, 0, 100 * ms, time.Second} {
			s.expect(bg, nil, nil, at)
		}
	})
}

func TestABadCostFailsAtOnceAndIsFree(t *testing.T) {
	play(t, "1/s, 100 tokens/min", noMargin, func(s *scene) {
		s.expect(bg, nil, sluice.ErrInvalid, 0)
		s.expect(bg, quota.Cost{"token": 5}, sluice.ErrInvalid, 0)
		s.expect(bg, tokens(-1), sluice.ErrInvalid, 0)
		s.expect(bg, tokens(101), sluice.ErrTooLarge, 0)
		s.expect(s.within(0), tokens(1), context.DeadlineExceeded, 0)
		require.ErrorIs(s.t, s.Wait(bg), sluice.ErrInvalid)
		require.ErrorIs(s.t, s.Do(bg, tokens(1), nil), sluice.ErrInvalid)
		s.expect(bg, tokens(100), nil, 0)
	})
}

func TestAWaiterWhoLeavesDelaysNobody(t *testing.T) {
	play(t, "100 tokens/s burst 100", noMargin, func(s *scene) {
		s.expect(bg, tokens(100), nil, 0)
		s.expect(s.within(990*ms), tokens(100), context.DeadlineExceeded, 990*ms) // on a Store, it is charged by then
		s.expect(bg, tokens(50), nil, 990*ms)
		s.expect(bg, tokens(50), nil, time.Second)
	})
}

func TestTheDefaultMarginIsATwentiethAndAtMostASecond(t *testing.T) {
	for limits, at := range map[string]time.Duration{"1/s sliding-log": 1050 * ms, "1/h": time.Hour + time.Second, "5/s burst 1": 210 * ms} {
		play(t, limits, quota.Config{}, func(s *scene) {
			s.expect(bg, nil, nil, 0)
			s.expect(bg, nil, nil, at)
		})
	}
}

func TestAnErrorSaysWhatTheWaitWasFor(t *testing.T) {
	play(t, "5/s, 100 tokens/min", noMargin, func(s *scene) {
		s.expect(bg, tokens(100), nil, 0)
		require.EqualError(s.t, s.Do(s.within(time.Second), tokens(1), nothing),
			"sluice: context deadline exceeded, after waiting 1s for the limit of 100/min on tokens")

		ctx, cancel := context.WithCancel(bg)
		time.AfterFunc(time.Second, cancel)
		err := s.Do(ctx, tokens(0), func(context.Context) error { return sluice.RetryAfter(time.Minute, errRefused) })
		require.ErrorIs(s.t, err, context.Canceled)
		require.ErrorIs(s.t, err, errRefused)
		require.ErrorContains(s.t, err, "a pause that lasts another 59s")
	})
}

func TestSetLimitsReachesThoseWhoWait(t *testing.T) {
	play(t, "100 tokens/min", noMargin, func(s *scene) {
		s.expect(bg, tokens(100), nil, 0)
		s.expect(bg, tokens(20), nil, time.Second)
		s.expect(bg, tokens(90), sluice.ErrTooLarge, 2*time.Second)
		s.expect(bg, tokens(30), nil, time.Minute+time.Second)
		time.Sleep(time.Second)
		require.NoError(s.t, s.SetLimits(quota.MustParse("120 tokens/min")))
		time.Sleep(time.Second)
		require.NoError(s.t, s.SetLimits(quota.MustParse("10/s, 40 tokens/min")))
		require.ErrorIs(s.t, s.SetLimits(nil), sluice.ErrInvalid)
	})
}

func TestARateOfZeroStopsEverythingAndKeepsTheCounts(t *testing.T) {
	play(t, "2/h", noMargin, func(s *scene) {
		s.expect(bg, nil, nil, 0)
		require.NoError(s.t, s.SetLimits(quota.Limits{quota.Calls: {{Algorithm: sluice.SlidingWindow, Rate: sluice.PerSecond(0)}}}))
		require.ErrorContains(s.t, s.Wait(s.within(time.Minute)), "a rate of 0")
		s.expect(bg, nil, nil, 10*time.Minute)
		s.expect(bg, nil, nil, time.Hour)
		time.Sleep(9 * time.Minute)
		require.NoError(s.t, s.SetLimits(quota.MustParse("2/h")))
	})
}

func TestCloseFailsWaitersAndLeavesRunningCalls(t *testing.T) {
	play(t, "2/h", noMargin, func(s *scene) {
		s.callers.Go(func() {
			_, err := s.tries(nil, sluice.Backoff(time.Minute, errRefused))
			assert.Zero(s.t, s.now())
			assert.ErrorIs(s.t, err, sluice.ErrClosed)
		})
		synctest.Wait()
		require.NoError(s.t, s.Do(bg, nil, func(ctx context.Context) error {
			s.expect(bg, nil, sluice.ErrClosed, 0)
			s.Close()
			s.Close()
			return quota.Settle(ctx, nil)
		}))
		s.expect(bg, nil, sluice.ErrClosed, 0)
		require.ErrorIs(s.t, s.SetLimits(quota.MustParse("1/s")), sluice.ErrClosed)
	})
}

func TestStatsCountTriesAndFirstWaits(t *testing.T) {
	play(t, "1/s sliding-log", noMargin, func(s *scene) {
		s.expect(bg, nil, nil, 0)
		require.NoError(s.t, s.Do(bg, nil, func(ctx context.Context) error {
			if sluice.Attempt(ctx) == 1 {
				return sluice.RetryAfter(5*time.Second, nil)
			}
			s.expect(s.within(ms), nil, context.DeadlineExceeded, 6001*ms)
			assert.Equal(s.t, sluice.Stats{Admitted: 3, Completed: 1, Retried: 1, Waiting: 1, Running: 1, Waited: time.Second}, s.Stats())
			return nil
		}))
		s.callers.Wait()
		assert.Panics(s.t, func() { _ = s.Do(bg, nil, func(context.Context) error { panic("boom") }) })
		assert.Equal(s.t, sluice.Stats{Admitted: 4, Completed: 2, Failed: 1, Retried: 1, Waited: 2 * time.Second}, s.Stats())
	})
}

func TestSettleGivesBackOrCharges(t *testing.T) {
	for _, limits := range []string{"100 tokens/100s", "1 tokens/s burst 100"} {
		play(t, limits, noMargin, func(s *scene) {
			require.NoError(s.t, s.Do(bg, tokens(100), func(ctx context.Context) error {
				s.expect(bg, tokens(60), nil, 0)
				require.NoError(s.t, quota.Settle(ctx, tokens(40)))
				s.callers.Wait()
				return quota.Settle(ctx, tokens(140))
			}))
			s.expect(bg, tokens(1), nil, map[bool]time.Duration{true: 100 * time.Second, false: 101 * time.Second}[limits[1] == '0'])
		})
	}
}

func TestSettleNeedsARunningCallAndEveryUnit(t *testing.T) {
	play(t, "100 tokens/min", noMargin, func(s *scene) {
		var stale context.Context
		require.NoError(s.t, s.Do(bg, tokens(100), func(ctx context.Context) error {
			stale = ctx
			assert.ErrorIs(s.t, quota.Settle(ctx, quota.Cost{"token": 1}), sluice.ErrInvalid)
			assert.ErrorIs(s.t, quota.Settle(ctx, tokens(-1)), sluice.ErrInvalid)
			return nil
		}))
		require.ErrorIs(s.t, quota.Settle(stale, tokens(1)), sluice.ErrInvalid)
		require.ErrorIs(s.t, quota.Settle(bg, tokens(1)), sluice.ErrInvalid)
		s.expect(bg, tokens(1), nil, time.Minute)
	})
}

func TestSettlingTwiceRefundsOnce(t *testing.T) {
	play(t, "100 tokens/min", noMargin, func(s *scene) {
		s.expect(bg, tokens(50), nil, 0)
		require.NoError(s.t, s.Do(bg, tokens(50), func(ctx context.Context) error {
			return errors.Join(quota.Settle(ctx, tokens(10)), quota.Settle(ctx, tokens(10)))
		}))
		s.expect(bg, tokens(40), nil, 0)
		s.expect(bg, tokens(1), nil, time.Minute)
	})
}

func TestSettledEstimatesDoNotHoldUpLaterCalls(t *testing.T) {
	for _, limits := range []string{"1000k tokens/min", "1000k tokens/min burst 1000000"} {
		play(t, limits, quota.Config{}, func(s *scene) {
			for range 40 {
				require.NoError(s.t, s.Do(bg, tokens(120_000), func(ctx context.Context) error {
					time.Sleep(time.Second)
					return quota.Settle(ctx, tokens(1000))
				}))
			}
			assert.Equal(s.t, 40*time.Second, s.now())
		})
	}
}
