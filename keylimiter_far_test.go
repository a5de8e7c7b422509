package sluice_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/parts"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/pool"
)

// slowStore is a user's own Store, which embeds ours. It answers a while after it has decided.
type slowStore struct {
	*meter.Store
	delay          time.Duration
	takes, charged atomic.Int64
}

func (s *slowStore) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	s.takes.Add(1)
	d, err := s.Store.Take(ctx, c)
	if d.Allowed {
		s.charged.Add(int64(c.N))
	}
	time.Sleep(s.delay)
	return d, err
}

// takeFunc is a Store that is only a function.
type takeFunc func(context.Context) error

func (f takeFunc) Take(ctx context.Context, _ sluice.Claim) (sluice.Decision, error) {
	return sluice.Decision{Allowed: true}, f(ctx)
}

func (takeFunc) TakeAll(context.Context, []sluice.Claim) ([]sluice.Decision, error) {
	return nil, sluice.ErrInvalid
}

func bucketOf(r sluice.Rate, burst int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: r, Burst: burst}
}

// inBubble lets the last requests of a test's KeyLimiters end before its bubble does.
func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		test(t)
	})
}

// grantsIn returns how many Waits the callers of each process get through in d.
func grantsIn(d time.Duration, s sluice.Store, l sluice.Limit, processes, callers int) (each []int64, all int64) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	var wg sync.WaitGroup
	grants := make([]atomic.Int64, processes)
	for p := range processes {
		k := parts.Must(sluice.ForKey(s, "k", l))
		for range callers {
			wg.Go(func() {
				for k.Wait(ctx) == nil {
					grants[p].Add(1)
				}
			})
		}
	}
	wg.Wait()
	for p := range grants {
		each, all = append(each, grants[p].Load()), all+grants[p].Load()
	}
	return each, all
}

func TestKeyLimitersGetTheFullRateAtAnyDistance(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, time.Millisecond, 20 * time.Millisecond, 150 * time.Millisecond} {
		for _, perSecond := range []int{10, 45, 100, 2000} {
			for _, crowd := range [][2]int{{1, 1}, {3, 1}, {3, 20}} {
				inBubble(t, func(t *testing.T) {
					s := sluice.Store(quotatest.Memory(t))
					if roundTrip > 0 {
						s = quotatest.NewFar(s, roundTrip)
					}
					d := 5*time.Second + 100*roundTrip
					each, all := grantsIn(d, s, bucketOf(sluice.PerSecond(perSecond), 1), crowd[0], crowd[1])
					most, name := 1+d.Seconds()*float64(perSecond), fmt.Sprint(roundTrip, perSecond, crowd, each)
					assert.LessOrEqual(t, float64(all), most, name)
					assert.GreaterOrEqual(t, float64(all), most-(8*roundTrip).Seconds()*float64(perSecond)-1, "it takes a few round trips to start: %s", name)
					assert.Greater(t, slices.Min(each), all/int64(4*len(each)), name)
				})
			}
		}
	}
}

func TestAPoolGetsTheFullRateFromADistantStore(t *testing.T) {
	for name, away := range map[string]func(*meter.Store) sluice.Store{
		"ours":     func(s *meter.Store) sluice.Store { return quotatest.NewFar(s, 20*time.Millisecond) },
		"a user's": func(s *meter.Store) sluice.Store { return &slowStore{Store: s, delay: 20 * time.Millisecond} },
	} {
		for _, l := range []sluice.Limit{bucketOf(sluice.PerSecond(2000), 100), {Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(2000)}} {
			inBubble(t, func(t *testing.T) {
				k, start := parts.Must(sluice.ForKey(away(quotatest.Memory(t)), "k", l)), time.Now()
				require.NoError(t, pool.Each(context.Background(), pool.Config{Workers: 64, Limiter: k}, slices.Values(make([]int, 20_000)),
					func(context.Context, int) error { time.Sleep(10 * time.Millisecond); return nil }))
				assert.WithinRange(t, time.Now(), start.Add(9*time.Second), start.Add(10300*time.Millisecond), "%s, %v", name, l)
			})
		}
	}
}

func TestALongLineAsksTheStoreNoMoreThanAShortOne(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		far := quotatest.NewFar(quotatest.Memory(t), time.Millisecond)
		_, all := grantsIn(5*time.Second, far, bucketOf(sluice.PerSecond(1000), 1), 1, 1000)
		assert.Less(t, far.Requests.Load(), all/5)

		slow := &slowStore{Store: quotatest.Memory(t), delay: time.Millisecond}
		_, all = grantsIn(5*time.Second, slow, sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerSecond(1000)}, 1, 1000)
		assert.Less(t, slow.takes.Load(), all/20)
	})
}

func TestALargerClaimGetsItsTurnAmongProcesses(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		s, l := quotatest.Memory(t), bucketOf(sluice.PerMinute(100_000), 100_000)
		small, large := parts.Must(sluice.ForKey(s, "k", l)), parts.Must(sluice.ForKey(s, "k", l))
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		go func() {
			for small.WaitN(ctx, 1000) == nil {
				continue
			}
		}()
		time.Sleep(10 * time.Second)
		start := time.Now()
		require.NoError(t, large.WaitN(ctx, 1100))
		assert.LessOrEqual(t, time.Since(start), 1260*time.Millisecond, "one small claim, and its own")
	})
}

func TestWaitNAboveBurstWaitsAndIsNotOvertaken(t *testing.T) {
	ctx := context.Background()
	for _, wrapped := range []bool{false, true} {
		playKeyScene(t, bucketOf(sluice.PerSecond(1000), 1000), func(s *keyScene) {
			if !wrapped {
				s.KeyLimiter = parts.Must(sluice.ForKey(s.store.Store, "k", bucketOf(sluice.PerSecond(1000), 1000)))
			}
			s.expect(ctx, 3500, nil, 2500*time.Millisecond)
			s.expect(ctx, 1, nil, 2501*time.Millisecond)
			brief, cancel := context.WithTimeout(ctx, 4*time.Second)
			defer cancel()
			s.expect(brief, math.MaxInt, context.DeadlineExceeded, 4*time.Second)
			s.expect(ctx, 1000, nil, 4*time.Second) // what fits in the bucket went back
			s.waiters.Wait()
		})
	}
	window := parts.Must(sluice.ForKey(quotatest.Memory(t), "k", sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(5)}))
	require.ErrorIs(t, window.WaitN(ctx, 6), sluice.ErrTooLarge)
}

func TestACancelIsNoticedDuringARoundTripAndCostsNothing(t *testing.T) {
	for noticed, away := range map[time.Duration]func(*meter.Store) sluice.Store{
		time.Millisecond: func(s *meter.Store) sluice.Store { return quotatest.NewFar(s, time.Second) },
		// A user's Take never outlives the Wait whose context it has, even if it ignores that.
		time.Second: func(s *meter.Store) sluice.Store { return &slowStore{Store: s, delay: time.Second} },
	} {
		inBubble(t, func(t *testing.T) {
			k, start := parts.Must(sluice.ForKey(away(quotatest.Memory(t)), "k", bucketOf(sluice.Rate{N: 3, Per: 24 * time.Hour}, 3))), time.Now()
			wait := func(n int, d time.Duration) error {
				ctx, cancel := context.WithTimeout(context.Background(), d)
				defer cancel()
				return k.WaitN(ctx, n)
			}
			require.Equal(t, context.DeadlineExceeded, wait(2, time.Millisecond))
			assert.Equal(t, noticed, time.Since(start))
			time.Sleep(time.Minute)
			for range 3 {
				require.NoError(t, wait(1, time.Minute))
			}
			require.ErrorIs(t, wait(1, time.Minute), context.DeadlineExceeded)
		})
	}
}

func TestAPausedPoolLosesNoTokenOfAScarceLimit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		s, start := &slowStore{Store: quotatest.Memory(t), delay: 2 * time.Millisecond}, time.Now()
		k := parts.Must(sluice.ForKey(s, "k", bucketOf(sluice.Rate{N: 3, Per: 24 * time.Hour}, 3)))
		require.NoError(t, pool.Each(context.Background(), pool.Config{Workers: 2, Limiter: k}, slices.Values([]int{0, 1}),
			func(ctx context.Context, item int) error {
				if time.Sleep(time.Millisecond); item == 0 && sluice.Attempt(ctx) == 1 {
					return sluice.RetryAfter(time.Second, nil)
				}
				return nil
			}))
		assert.EqualValues(t, 3, s.charged.Load())
		assert.Less(t, time.Since(start), 1100*time.Millisecond)
	})
}

func TestSpareTokensDoNotGatherWhileNobodyWaits(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		k := parts.Must(sluice.ForKey(quotatest.NewFar(quotatest.Memory(t), 20*time.Millisecond), "k", bucketOf(sluice.PerSecond(2000), 1)))
		waits := func(n int) time.Duration {
			start := time.Now()
			for range n {
				require.NoError(t, k.Wait(context.Background()))
			}
			return time.Since(start)
		}
		waits(1000)
		time.Sleep(35 * time.Millisecond)
		assert.GreaterOrEqual(t, waits(52), 5*time.Millisecond, "40 are under 20 ms old")
	})
}

func TestAUsersStoreGetsItsCallersContextAndPanics(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		type key struct{}
		k := parts.Must(sluice.ForKey(takeFunc(func(ctx context.Context) error {
			switch ctx.Value(key{}) {
			case "hang":
				<-ctx.Done()
			case "panic late":
				<-ctx.Done()
				panic("late")
			case "panic":
				panic("boom")
			}
			return ctx.Err()
		}), "k", bucketOf(sluice.PerSecond(1), 1)))

		hang, cancel := context.WithTimeout(context.WithValue(context.Background(), key{}, "hang"), time.Second)
		defer cancel()
		go func() { assert.ErrorIs(t, k.Wait(hang), context.DeadlineExceeded) }()
		synctest.Wait()
		require.NoError(t, k.Wait(context.Background()), "the hung request ends with its caller")
		assert.PanicsWithValue(t, "boom", func() { _ = k.Wait(context.WithValue(context.Background(), key{}, "panic")) })
		late, cancel := context.WithTimeout(context.WithValue(context.Background(), key{}, "panic late"), time.Second)
		defer cancel()
		assert.PanicsWithValue(t, "late", func() { _ = k.Wait(late) })
		require.NoError(t, k.Wait(context.Background()))
	})
}

// strictStore allows a Burst of 2, whatever it is asked for.
type strictStore struct{ sluice.Store }

func (s strictStore) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	c.Limit.Burst = 2
	time.Sleep(50 * time.Millisecond)
	return s.Store.Take(ctx, c)
}

func TestAUsersStoreMayApplyATighterLimit(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		k := parts.Must(sluice.ForKey(strictStore{quotatest.Memory(t)}, "k", bucketOf(sluice.PerSecond(100), 100)))
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { assert.NoError(t, k.Wait(context.Background())) })
		}
		wg.Wait()
	})
}

func TestAWaitNAboveTheBurstGetsTheRateFromAfar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := quotatest.NewFar(quotatest.Memory(t), 20*time.Millisecond)
		k, err := sluice.ForKey(store, "k", sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1000), Burst: 5})
		require.NoError(t, err)
		start := time.Now()
		require.NoError(t, k.WaitN(t.Context(), 5000))
		assert.InDelta(t, 5, time.Since(start).Seconds(), 0.1)
		time.Sleep(time.Second) // for its last request to end
	})
}
