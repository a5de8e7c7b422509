package meter_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

const ms = time.Millisecond

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func bucket(r sluice.Rate, burst int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: r, Burst: burst}
}

func newMeter(t *testing.T, l sluice.Limit) *meter.Meter {
	t.Helper()
	m, err := meter.New(l)
	require.NoError(t, err)
	return m
}

func drained(t *testing.T, l sluice.Limit) *meter.Meter {
	t.Helper()
	m := newMeter(t, l)
	require.True(t, m.AllowN(l.Quota()))
	return m
}

// eachAlgorithm runs test in a bubble for each algorithm.
func eachAlgorithm(t *testing.T, test func(*testing.T, sluice.Algorithm)) {
	for _, a := range storetest.Algorithms() {
		t.Run(a.String(), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, a) }) })
	}
}

func TestBadLimitsAreInvalid(t *testing.T) {
	m := newMeter(t, bucket(sluice.PerSecond(1), 1))
	for field, limits := range map[string][]sluice.Limit{
		"Algorithm": {{}, {Algorithm: 9, Rate: sluice.PerSecond(1)}},
		"Rate":      {bucket(sluice.Rate{}, 1), bucket(sluice.PerSecond(-1), 1), bucket(sluice.Every(0), 1), bucket(sluice.Every(-1), 1)},
		"Burst":     {bucket(sluice.PerSecond(1), 0), {Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(1), Burst: 1}},
	} {
		for _, l := range limits {
			_, err := meter.New(l)
			for _, err := range []error{err, m.SetLimit(l)} {
				require.ErrorIs(t, err, sluice.ErrInvalid)
				require.ErrorContains(t, err, field)
			}
		}
	}
	_, err := meter.New(bucket(sluice.PerSecond(0), 1))
	require.ErrorIs(t, err, sluice.ErrInvalid)
}

func TestOddCosts(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m, ctx := newMeter(t, storetest.Limit(a, 5, time.Second)), context.Background()
		assert.False(t, m.AllowN(-1))
		assert.False(t, m.AllowN(6))
		assert.False(t, m.AllowN(math.MaxInt))
		assert.Zero(t, m.TakeAvailable(-1))
		require.ErrorIs(t, m.WaitN(ctx, -1), sluice.ErrInvalid)
		_, err := m.Reserve(-1)
		require.ErrorIs(t, err, sluice.ErrInvalid)
		_, err = m.Reserve(6)
		require.ErrorIs(t, err, sluice.ErrTooLarge)
		if a != sluice.TokenBucket {
			require.ErrorIs(t, m.WaitN(ctx, 6), sluice.ErrTooLarge)
		}

		assert.Equal(t, 2, m.TakeAvailable(2))
		assert.Equal(t, 3, m.TakeAvailable(math.MaxInt))
		assert.Zero(t, m.TakeAvailable(1))
		assert.True(t, m.AllowN(0))
		require.NoError(t, m.WaitN(ctx, 0))
		free := reserve(t, m, 0)
		assert.Zero(t, free.Delay())
		free.Cancel()
		assert.Equal(t, sluice.Stats{Admitted: 5, Refused: 3}, m.Stats())
	})
}

func TestExtremeLimitsDoNotOverflow(t *testing.T) {
	const year = 365 * 24 * time.Hour
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		for _, n := range []int{1, 2e9, math.MaxInt} {
			for _, per := range []time.Duration{1, time.Second, year, math.MaxInt64} {
				l := storetest.Limit(a, n, per)
				m := drained(t, l)
				assert.False(t, m.Allow(), l)
				r, err := m.Reserve(n)
				if err != nil {
					require.ErrorIs(t, err, sluice.ErrFull)
					require.True(t, n == math.MaxInt || per == math.MaxInt64, l)
				} else {
					assert.True(t, r.Delay() > 0 && r.Delay() <= per, l)
					r.Cancel()
				}
				if per == math.MaxInt64 {
					time.Sleep(year)
					assert.False(t, m.AllowN(n), l)
					continue
				}
				start := time.Now()
				require.NoError(t, m.WaitN(context.Background(), n))
				assert.True(t, time.Since(start) > 0 && time.Since(start) <= per, l)
				assert.False(t, m.Allow(), l)
				time.Sleep(3 * per)
				assert.Equal(t, n, m.TakeAvailable(math.MaxInt), l)
			}
		}
	})
}

func TestLateTokensDoNotOverflow(t *testing.T) {
	for _, r := range []sluice.Rate{{N: math.MaxInt, Per: 1}, {N: math.MaxInt, Per: ms}} {
		m := newMeter(t, bucket(r, math.MaxInt))
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		for range 10 {
			require.NoError(t, m.WaitN(ctx, math.MaxInt))
		}
		cancel()
	}
}

func TestOddIntervalsLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, r := range []sluice.Rate{{N: 10, Per: 13 * time.Second}, sluice.PerSecond(3), sluice.PerSecond(999_983), sluice.PerSecond(123_456_791)} {
			m, interval := newMeter(t, bucket(r, 1)), (r.Per-1)/time.Duration(r.N)+1
			for range 100 {
				require.True(t, m.Allow(), r)
				time.Sleep(interval - 1)
				require.False(t, m.Allow(), r)
				time.Sleep(time.Nanosecond)
			}
		}
	})
}

func TestGreedyCallerGetsMostOfASlidingWindow(t *testing.T) {
	for _, n := range []int{1, 7, 100, 5000} {
		synctest.Test(t, func(t *testing.T) {
			const periods = 30
			m, got := newMeter(t, storetest.Limit(sluice.SlidingWindow, n, time.Second)), 0
			for range periods * 1000 { // a little more is offered than the limit admits
				got += m.TakeAvailable(n/900 + 1)
				time.Sleep(ms)
			}
			assert.GreaterOrEqual(t, got, n*periods*97/100)
			assert.LessOrEqual(t, got, n*periods)
		})
	}
}

func TestSetLimitKeepsAWindowsTokensInUse(t *testing.T) {
	for _, a := range storetest.Algorithms()[1:] {
		synctest.Test(t, func(t *testing.T) {
			m := newMeter(t, storetest.Limit(a, 10, time.Hour))
			require.True(t, m.AllowN(6))
			require.NoError(t, m.SetLimit(storetest.Limit(a, 4, time.Hour)))
			assert.False(t, m.Allow())

			require.NoError(t, m.SetLimit(storetest.Limit(a, 0, time.Second)))
			time.Sleep(30 * time.Minute)
			for i, next := range append([]sluice.Algorithm{a}, storetest.Algorithms()...) {
				require.NoError(t, m.SetLimit(storetest.Limit(next, 7+i, time.Hour*time.Duration(i+1))))
				assert.Equal(t, 1, m.TakeAvailable(100), next)
			}
		})
	}
}

func TestNewBurstKeepsTheTokensInHand(t *testing.T) {
	for _, c := range []struct{ from, spent, to, inHand int }{{100, 100, 1, 0}, {10, 6, 4, 4}, {10, 2, 4, 4}, {4, 1, 10, 3}, {1, 1, 100, 0}} {
		for _, pause := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				m := newMeter(t, bucket(sluice.PerSecond(1), c.from))
				require.True(t, m.AllowN(c.spent))
				if pause {
					require.NoError(t, m.SetLimit(bucket(sluice.PerSecond(0), 7)))
				}
				require.NoError(t, m.SetLimit(bucket(sluice.PerSecond(1), c.to)))
				assert.Equal(t, c.inHand, m.TakeAvailable(1000), "%+v", c)
				startWait(m, 1).grantedAfter(t, time.Second)
				time.Sleep(time.Hour)
				assert.Equal(t, c.to, m.TakeAvailable(1000), "%+v", c)
			})
		}
	}
}

func TestPeekTakesNothing(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 4, time.Second))
		assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 4}, m.Peek(4))
		for _, never := range []int{-1, 5} {
			assert.Equal(t, sluice.Decision{Remaining: 4, RetryAfter: math.MaxInt64}, m.Peek(never))
		}
		require.True(t, m.AllowN(4))
		assert.Equal(t, sluice.Decision{RetryAfter: time.Second, ResetAfter: time.Second}, m.Peek(4))
		assert.True(t, m.Peek(0).Allowed)
		w := startWait(m, 4)
		assert.Equal(t, sluice.Decision{RetryAfter: 2 * time.Second, ResetAfter: 2 * time.Second}, m.Peek(4), "behind the waiter")
		w.grantedAfter(t, time.Second)
		require.NoError(t, m.SetLimit(storetest.Limit(a, 0, time.Second)))
		assert.Equal(t, sluice.Decision{RetryAfter: time.Second, ResetAfter: time.Second}, m.Peek(1), "paused")
		assert.Equal(t, sluice.Stats{Admitted: 8, Waited: time.Second}, m.Stats())
	})
}

func TestPeekAllowsForWaitersOverManyPeriods(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		for waiters := range 14 {
			m := newMeter(t, storetest.Limit(a, 4, time.Second))
			for range 2 {
				time.Sleep(250 * ms)
				m.TakeAvailable(2)
			}
			for range waiters {
				startWait(m, 1)
			}
			foreseen := m.Peek(1).RetryAfter
			startWait(m, 1).grantedAfter(t, foreseen)
		}
	})
}

func TestPauseHoldsBackStoredTokens(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 5, time.Second))
		require.NoError(t, m.SetLimit(storetest.Limit(a, 0, time.Second)))
		assert.False(t, m.Allow())
		assert.Zero(t, m.TakeAvailable(5))
		_, err := m.Reserve(1)
		require.ErrorIs(t, err, sluice.ErrFull)

		w := startWait(m, 2)
		time.Sleep(time.Hour)
		require.NoError(t, m.SetLimit(storetest.Limit(a, 5, time.Second)))
		w.grantedAfter(t, time.Hour)
		assert.Equal(t, 3, m.TakeAvailable(5))
	})
}

func TestAllowDoesNotAllocate(t *testing.T) {
	for _, a := range storetest.Algorithms() {
		m := newMeter(t, storetest.Limit(a, 100, time.Hour))
		assert.Zero(t, testing.AllocsPerRun(1000, func() { m.Allow() }), a)
	}
}

func TestNeverOverUnderContention(t *testing.T) {
	const rate, burst = 100_000, 1000
	start := time.Now()
	m := newMeter(t, bucket(sluice.PerSecond(rate), burst))
	var admitted, refused atomic.Uint64
	var wg sync.WaitGroup
	for g := range 64 {
		wg.Go(func() {
			for time.Since(start) < 150*ms {
				switch n := 1 + g%3*g*2; {
				case g == 0:
					m.Stats()
				case g == 1:
					if assert.NoError(t, m.Wait(context.Background())) {
						admitted.Add(1)
					}
				case m.AllowN(n):
					admitted.Add(uint64(n))
				default:
					refused.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.LessOrEqual(t, float64(admitted.Load()), burst+rate*time.Since(start).Seconds())
	assert.Equal(t, admitted.Load(), m.Stats().Admitted)
	assert.Equal(t, refused.Load(), m.Stats().Refused)
}

func TestContentionNeverRefusesWithinTheLimit(t *testing.T) {
	// A token is back in a nanosecond, so a refusal could only come from a stale clock.
	const callers, calls = 8, 20_000
	m := newMeter(t, bucket(sluice.PerSecond(1e9), 1000))
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range calls {
				m.Allow()
			}
		})
	}
	wg.Wait()
	if coarseClock() {
		assert.EqualValues(t, callers*calls, m.Stats().Admitted+m.Stats().Refused)
		return
	}
	assert.Equal(t, sluice.Stats{Admitted: callers * calls}, m.Stats())
}

// coarseClock reports a clock that stands still for microseconds, as Windows's does.
func coarseClock() bool {
	for range 100 {
		start := time.Now()
		var step time.Duration
		for step == 0 {
			step = time.Since(start)
		}
		if step < 2*time.Microsecond {
			return false
		}
	}
	return true
}
