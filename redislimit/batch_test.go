package redislimit_test

import (
	"context"
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit"
)

// bubble runs a test on a Store whose round trips take delay.
func bubble(t *testing.T, delay time.Duration, test func(*testing.T, *fake, *redislimit.Store)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		s := newStore(t, f.client(), redislimit.Config{})
		f.delay.Store(int64(delay))
		test(t, f, s)
	})
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func TestLoneCallerPaysOneRoundTrip(t *testing.T) {
	bubble(t, time.Millisecond, func(t *testing.T, _ *fake, s *redislimit.Store) {
		assert.Equal(t, 5*time.Millisecond, timed(func() { admitted(t, s, claim(sluice.TokenBucket, "k", 3, long), 5) }))
		assert.Equal(t, sluice.Stats{Admitted: 3, Refused: 2}, s.Stats())
	})
}

func TestCallersShareARoundTripInArrivalOrder(t *testing.T) {
	bubble(t, time.Millisecond, func(t *testing.T, f *fake, s *redislimit.Store) {
		for _, a := range []sluice.Algorithm{sluice.TokenBucket, sluice.SlidingLog} {
			c := claim(a, "k", 21, long)
			c.N = 2
			together(upTo(15), func(i int) {
				d, err := s.Take(bg, c)
				assert.Equal(t, i < 10, d.Allowed, "%d: %v", i, err)
				assert.Equal(t, i >= 10, d.RetryAfter > 0, i)
				assert.Equal(t, max(19-2*i, 1), d.Remaining, i)
			})
			assert.EqualValues(t, 2, f.roundTrips.Swap(0))
		}
	})
}

func TestCrowdIsServedInBoundedBatches(t *testing.T) {
	bubble(t, time.Millisecond, func(t *testing.T, f *fake, s *redislimit.Store) {
		together(upTo(4000), func(i int) {
			_, err := s.Take(bg, claim(sluice.FixedWindow, strconv.Itoa(i/1000), 700, long))
			assert.NoError(t, err)
		})
		assert.Equal(t, sluice.Stats{Admitted: 2800, Refused: 1200}, s.Stats())
		assert.InDelta(t, 20, f.roundTrips.Load(), 4)
	})
}

func TestDistantServerCostsOneRoundTripNotTwo(t *testing.T) {
	bubble(t, 200*time.Millisecond, func(t *testing.T, _ *fake, s *redislimit.Store) {
		together(upTo(100), func(i int) {
			time.Sleep(time.Duration(i) * 7 * time.Millisecond)
			_, err := s.Take(bg, claim(sluice.TokenBucket, "k", 100, long))
			assert.NoError(t, err)
		})
	})
}

func TestCancelledCallReturnsAtOnceAndCostsNothingUnlessSent(t *testing.T) {
	bubble(t, 10*time.Millisecond, func(t *testing.T, f *fake, s *redislimit.Store) {
		c := claim(sluice.TokenBucket, "k", 10, long)
		take(t, s, c)
		ctx, cancel := context.WithTimeout(bg, time.Millisecond)
		defer cancel()
		took := timed(func() {
			together(upTo(5), func(int) {
				_, err := s.Take(ctx, c)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
		})
		assert.Equal(t, time.Millisecond, took)
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, f.roundTrips.Load(), "only the first had left")
		assert.Equal(t, 8, remaining(t, s, c))
		assert.Zero(t, s.Stats().Failed)
	})
}

func TestLoneCallerNoticesACancelAtOnce(t *testing.T) {
	bubble(t, 10*time.Millisecond, func(t *testing.T, f *fake, s *redislimit.Store) {
		c := claim(sluice.TokenBucket, "k", 10, long)
		take(t, s, c)
		for _, hung := range []bool{false, true} {
			f.hung.Store(hung)
			ctx, cancel := context.WithCancel(bg)
			time.AfterFunc(time.Millisecond, cancel)
			assert.Equal(t, time.Millisecond, timed(func() {
				_, err := s.Take(ctx, c)
				assert.ErrorIs(t, err, context.Canceled)
			}))
			time.Sleep(time.Second)
		}
		f.hung.Store(false)
		assert.Equal(t, 8, remaining(t, s, c), "the one that reached Redis stays charged")
	})
}

func TestOutageIsPaidForTwice(t *testing.T) {
	bubble(t, 0, func(t *testing.T, f *fake, s *redislimit.Store) {
		c := claim(sluice.TokenBucket, "k", 10, long)
		take(t, s, c)
		f.hung.Store(true)
		for i := range 100 {
			took := timed(func() {
				_, err := s.Take(bg, c)
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			})
			assert.Equal(t, i < 2, took > 0, i)
			assert.LessOrEqual(t, took, 250*time.Millisecond)
			time.Sleep(time.Second)
		}
		f.hung.Store(false)
		time.Sleep(300 * time.Millisecond)
		assert.Equal(t, 8, take(t, s, c).Remaining)
		assert.Equal(t, sluice.Stats{Admitted: 2, Failed: 100}, s.Stats())
	})
}

func TestProbingEndsWhenNobodyCalls(t *testing.T) {
	bubble(t, 0, func(t *testing.T, f *fake, s *redislimit.Store) {
		c := claim(sluice.TokenBucket, "k", 10, long)
		f.hung.Store(true)
		for range 3 {
			_, err := s.Take(bg, c)
			require.Error(t, err)
		}
		time.Sleep(10 * time.Second)
		f.roundTrips.Store(0)
		time.Sleep(time.Hour)
		assert.Zero(t, f.roundTrips.Load())
		f.hung.Store(false)
		assert.True(t, take(t, s, c).Allowed, "the next call finds out for itself")
	})
}

func TestCloseWakesCallersAndJoinsSenders(t *testing.T) {
	bubble(t, 100*time.Millisecond, func(t *testing.T, _ *fake, s *redislimit.Store) {
		c := claim(sluice.TokenBucket, "k", 10, long)
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				time.Sleep(time.Millisecond)
				assert.Equal(t, 99*time.Millisecond, timed(s.Close), "until the round trip ends")
			})
		}
		took := timed(func() {
			together(upTo(5), func(int) {
				_, err := s.Take(bg, c)
				assert.ErrorIs(t, err, sluice.ErrClosed)
			})
		})
		assert.Equal(t, time.Millisecond, took)
		wg.Wait()
		_, err := s.TakeAll(bg, nil)
		assert.ErrorIs(t, err, sluice.ErrClosed)
	})
}
