package quota_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

func TestAWaitThatIsKnownToBeTooLongIsDroppedAtOnce(t *testing.T) {
	play(t, "1/10s sliding-log, 3/day fixed-window", quota.Config{Margin: -1, MaxWait: 10 * time.Second}, func(s *scene) {
		s.expect(bg, nil, nil, 0)
		s.expect(bg, nil, nil, 10*time.Second)
		s.expect(bg, nil, sluice.ErrDropped, 10*time.Second) // only then is it next
		s.callers.Wait()
		s.expect(bg, nil, nil, 20*time.Second)
		s.callers.Wait()
		err := s.Wait(bg)
		require.EqualError(s.t, err, "sluice: dropped: MaxWait is 10s, and it could start in 23h59m40s at the soonest")
		assert.Equal(s.t, 20*time.Second, s.now())
		assert.EqualValues(s.t, 2, s.Stats().Dropped)
	})
}

func TestMaxWaitBoundsTheWaitAndNotTheCall(t *testing.T) {
	play(t, "", quota.Config{InFlight: 1, MaxWait: time.Second}, func(s *scene) {
		require.NoError(s.t, s.Do(bg, nil, func(ctx context.Context) error {
			err := s.Do(bg, nil, nothing)
			assert.ErrorIs(s.t, err, sluice.ErrDropped)
			assert.NotErrorIs(s.t, err, context.DeadlineExceeded)
			assert.InDelta(s.t, time.Second, s.now(), 10, "nobody knew that it would be too long")
			time.Sleep(time.Minute)
			return ctx.Err()
		}))
	})
}

func TestAPauseOverMaxWaitDropsEverybody(t *testing.T) {
	for _, pause := range []time.Duration{time.Minute, 2 * time.Hour} { // the latter is over MaxPause
		play(t, "1/s", quota.Config{MaxWait: 5 * time.Second}, func(s *scene) {
			err := s.Do(bg, nil, func(context.Context) error {
				s.expect(bg, nil, sluice.ErrDropped, 0)
				return sluice.RetryAfter(pause, errRefused)
			})
			require.ErrorIs(s.t, err, sluice.ErrDropped)
			require.ErrorIs(s.t, err, errRefused)
			s.expect(s.within(time.Second), nil, sluice.ErrDropped, 0)
		})
	}
}

func TestInAPoolMaxWaitCountsFromWhenAnItemIsNext(t *testing.T) {
	play(t, "1/s sliding-log, 10/day fixed-window", quota.Config{Margin: -1, MaxWait: 2 * time.Second}, func(s *scene) {
		done := 0
		err := pool.Each(bg, pool.Config{Workers: 1, Limiter: s.Quota}, slices.Values(make([]int, 30)), func(context.Context, int) error { done++; return nil })
		require.ErrorIs(s.t, err, sluice.ErrDropped)
		assert.Equal(s.t, 10, done)
		assert.Equal(s.t, 9*time.Second, s.now())
	})
}

func TestFallingOverToAnotherKeyIsALoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := quota.Config{MaxWait: 5 * time.Second}, time.Now()
		keys := []*quota.Quota{open(t, "15/min", c), open(t, "15/min", c), open(t, "15/min", c)}
		for call := range 60 {
			err := sluice.ErrDropped
			for key := call; errors.Is(err, sluice.ErrDropped); key++ {
				err = keys[key%3].Do(bg, nil, func(context.Context) error {
					if key%3 == 0 && time.Since(start) < 10*time.Minute {
						return sluice.RetryAfter(10*time.Minute, errRefused)
					}
					return nil
				})
			}
			require.NoError(t, err)
		}
		assert.Less(t, time.Since(start), 3*time.Minute)
	})
}

func TestPeekSaysWhatCouldStartAndChargesNothing(t *testing.T) {
	play(t, "100 tokens/min sliding-log", quota.Config{Margin: -1, InFlight: 5}, func(s *scene) {
		peek := func(n int) sluice.Decision {
			d, err := s.Peek(bg, tokens(n))
			require.NoError(s.t, err)
			return d
		}
		assert.Equal(s.t, sluice.Decision{Allowed: true, Remaining: 3}, peek(30))
		assert.Equal(s.t, sluice.Decision{Allowed: true, Remaining: 5}, peek(1))
		require.NoError(s.t, s.Do(bg, tokens(90), func(ctx context.Context) error {
			assert.Equal(s.t, sluice.Decision{RetryAfter: time.Minute, ResetAfter: time.Minute}, peek(30))
			return quota.Settle(ctx, tokens(40))
		}))
		assert.Equal(s.t, sluice.Decision{Allowed: true, Remaining: 2, ResetAfter: time.Minute}, peek(30))

		s.expect(bg, tokens(100), nil, time.Minute)
		assert.Equal(s.t, sluice.Decision{RetryAfter: 20 * ms, ResetAfter: time.Minute}, peek(1), "another is ahead")
		_, err := s.Peek(bg, tokens(101))
		require.ErrorIs(s.t, err, sluice.ErrTooLarge)
		s.callers.Wait()
		s.Close()
		_, err = s.Peek(bg, tokens(1))
		require.ErrorIs(s.t, err, sluice.ErrClosed)
	})
}

func TestPeekSeesSpreadingPausesAndRefundsFromAfar(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		qs := fleet(t, "2/s, 100 tokens/day", quota.Config{Store: store, Attempts: 1})
		peek := func(q *quota.Quota) sluice.Decision {
			d, err := q.Peek(bg, tokens(50))
			require.NoError(t, err)
			return d
		}
		assert.Equal(t, 1, peek(qs[0]).Remaining)
		require.NoError(t, qs[0].Do(bg, tokens(100), func(ctx context.Context) error { return quota.Settle(ctx, tokens(1)) }))
		assert.InDelta(t, 526*ms, peek(qs[0]).RetryAfter, float64(50*ms))
		require.Error(t, qs[0].Do(bg, tokens(1), func(context.Context) error { return sluice.RetryAfter(time.Minute, nil) }))
		peek(qs[0])
		assert.InDelta(t, time.Minute, peek(qs[1]).RetryAfter, float64(100*ms))
	})
}

func TestMaxWaitSeesTheGapBetweenCalls(t *testing.T) {
	for _, limits := range []string{"2/min", "2/min burst 1"} {
		play(t, limits, quota.Config{MaxWait: 10 * time.Second}, func(s *scene) {
			s.expect(bg, nil, nil, 0)
			s.expect(bg, nil, sluice.ErrDropped, 0)
		})
	}
}
