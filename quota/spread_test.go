package quota_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/quota"
)

// starts makes a call of each number of calls in turn, and returns when they started, in milliseconds.
func (s *scene) starts(calls ...int) (times []int64) {
	for _, n := range calls {
		require.NoError(s.t, s.Do(bg, quota.Cost{quota.Calls: n}, nothing))
		times = append(times, s.now().Milliseconds())
	}
	return times
}

func TestOnlyAShortSlidingWindowIsSpread(t *testing.T) {
	for limits, want := range map[string][]int64{
		"10/s":               {0, 105, 210},
		"300/min":            {0, 210, 421},
		"10/s, 300/min":      {0, 105, 210},
		"300/2min":           {0, 0, 0},
		"10/s sliding-log":   {0, 0, 0},
		"10/s fixed-window":  {0, 0, 0},
		"10/s burst 10":      {0, 0, 0},
		"2/s burst 2, 6/min": {0, 50, 10526},
	} {
		play(t, limits, quota.Config{}, func(s *scene) { assert.Equal(s.t, want, s.starts(1, 1, 1), limits) })
	}
}

func TestAMinuteAllowsWhatItsSecondDoes(t *testing.T) {
	play(t, "10/s, 300/min", quota.Config{}, func(s *scene) {
		times := s.starts(slices.Repeat([]int{1}, 40)...)
		assert.EqualValues(s.t, 105, times[15]-times[14])
		assert.InDelta(s.t, 210, times[39]-times[38], 1, "once the ten are used")
	})
}

func TestACostOfSeveralCallsTakesAsManyIntervals(t *testing.T) {
	play(t, "10/s", quota.Config{}, func(s *scene) {
		assert.Equal(s.t, []int64{0, 421, 421, 526}, s.starts(4, 1, 0, 1))
		s.expect(bg, quota.Cost{quota.Calls: 11}, sluice.ErrTooLarge, s.now())
	})
}

func TestAStatedMarginStillAppliesToASpreadWindow(t *testing.T) {
	play(t, "2/s", quota.Config{Margin: 300 * ms}, func(s *scene) { assert.Equal(s.t, []int64{0, 526, 1300}, s.starts(1, 1, 1)) })
}

func TestAMonthBesideAZoneMustNameItsOwn(t *testing.T) {
	_, err := quota.New(quota.Config{Limits: quota.MustParse("200/day America/Los_Angeles, 5000/month")})
	require.ErrorIs(t, err, sluice.ErrInvalid)
	require.ErrorContains(t, err, "UTC")
	open(t, "200/day America/Los_Angeles, 5000/month UTC", quota.Config{})
}

func TestOverloadedCallersWithDeadlinesStillSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, "100/s burst 1", noMargin)
		var callers sync.WaitGroup
		var succeeded atomic.Int64
		for i := range 105 * 120 {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(bg, time.Second)
				defer cancel()
				err := q.Do(ctx, nil, func(ctx context.Context) error { time.Sleep(100 * ms); return ctx.Err() })
				if err == nil && i >= 105*60 {
					succeeded.Add(1)
				}
				assert.True(t, err == nil || errors.Is(err, context.DeadlineExceeded), err)
			})
			time.Sleep(time.Second / 105)
		}
		callers.Wait()
		assert.Greater(t, succeeded.Load(), int64(90*60), "in the second minute")
	})
}
