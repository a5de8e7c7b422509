package tokenchan_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestWaitersAreServedInArrivalOrder(t *testing.T) {
	for name, costs := range map[string][]int{
		"single":             {1, 1, 1, 1, 1},
		"large before small": {10, 1, 1, 1},
		"small before large": {1, 1, 10, 1},
		"above Burst":        {25, 1, 11, 2, 1},
	} {
		exactly(t, empty(sluice.PerSecond(10), 10), func(t *testing.T, b bucket) {
			var waiters []<-chan outcome
			for _, n := range costs {
				waiters = append(waiters, b.join(bg, n))
			}
			var want outcome
			for i, w := range waiters {
				want.at += time.Duration(costs[i]) * 100 * ms
				assert.Equal(t, want, <-w, "%s: waiter %d", name, i)
			}
		})
	}
}

func TestAllowOvertakesNoWaiter(t *testing.T) {
	for _, n := range []int{1, 10} {
		exactly(t, empty(sluice.PerSecond(10), 10), func(t *testing.T, b bucket) {
			w, due := b.join(bg, n), time.Duration(n)*100*ms
			for b.age() < due {
				time.Sleep(50 * ms) // so also at the very instant that a token comes due
				assert.False(t, b.Allow())
			}
			assert.Equal(t, outcome{at: due}, <-w)
		})
	}
}

func TestBareReceivesTakeTurnsWithWaitN(t *testing.T) {
	exactly(t, empty(sluice.PerSecond(10), 1), func(t *testing.T, b bucket) {
		w := b.join(bg, 3)
		for _, want := range []time.Duration{200 * ms, 400 * ms, 600 * ms, 700 * ms} {
			<-b.C()
			assert.Equal(t, want, b.age())
		}
		assert.Equal(t, outcome{at: 500 * ms}, <-w)
	})
}

func TestWaitNOfZeroIsFree(t *testing.T) {
	exactly(t, empty(sluice.PerHour(1), 1), func(t *testing.T, b bucket) {
		b.join(bg, 2)
		assert.Equal(t, outcome{}, <-b.join(bg, 0))
	})
}

func TestDeadContextAlwaysLoses(t *testing.T) {
	exactly(t, full(sluice.PerHour(1), 10), func(t *testing.T, b bucket) {
		ctx, cancel := context.WithCancel(bg)
		cancel()
		for i := range 1000 {
			require.ErrorIs(t, b.Wait(ctx), context.Canceled)
			require.ErrorIs(t, b.WaitN(ctx, i%3), context.Canceled)
		}
		assert.Equal(t, 10, b.takeAll())
	})
}

func TestWaitersWhoGiveUpDelayNobody(t *testing.T) {
	for _, n := range []int{1, 3, math.MaxInt} {
		exactly(t, empty(sluice.PerSecond(10), 1), func(t *testing.T, b bucket) {
			ctx, cancel := context.WithTimeout(bg, 50*ms)
			defer cancel()
			var waiters []<-chan outcome
			for range 100 {
				waiters = append(waiters, b.join(ctx, n))
			}
			behind := b.join(bg, 1)
			for _, w := range waiters {
				assert.Equal(t, outcome{50 * ms, context.DeadlineExceeded}, <-w)
			}
			later := b.join(bg, 1)
			assert.Equal(t, outcome{at: 100 * ms}, <-behind)
			assert.Equal(t, outcome{at: 200 * ms}, <-later)
		})
	}
}

func TestFailedWaitNPutsBackWhatFits(t *testing.T) {
	for burst, want := range map[int]int{1: 1, 4: 4, 5: 5, 10: 5} {
		exactly(t, empty(sluice.PerSecond(10), burst), func(t *testing.T, b bucket) {
			ctx, cancel := context.WithTimeout(bg, 550*ms)
			defer cancel()
			require.ErrorIs(t, b.WaitN(ctx, 20), context.DeadlineExceeded)
			assert.Zero(t, b.Stats().Admitted)
			assert.Equal(t, want, b.takeAll(), "Burst %d", burst)
		})
	}
}

func TestTokensPutBackGoToTheNextInLine(t *testing.T) {
	exactly(t, full(sluice.PerHour(1), 5), func(t *testing.T, b bucket) {
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		b.join(ctx, 6)
		first, second := b.join(bg, 4), b.join(bg, 1)
		assert.Equal(t, outcome{at: time.Second}, <-first)
		assert.Equal(t, outcome{at: time.Second}, <-second)
		assert.Zero(t, b.takeAll())
	})
}

func TestNewRateReachesWaiters(t *testing.T) {
	for _, c := range []struct {
		from, to sluice.Rate
		n        int
		at, want time.Duration
	}{
		{sluice.PerMinute(1), sluice.PerSecond(100), 1, 0, 10 * ms},
		{sluice.PerMinute(1), sluice.PerSecond(100), 1, 30 * time.Second, 30*time.Second + 5*ms},
		{sluice.PerSecond(10), sluice.PerSecond(1), 1, 50 * ms, 550 * ms},
		{sluice.PerSecond(1), sluice.PerSecond(10), 5, 2500 * ms, 2750 * ms},
		{sluice.PerSecond(1), sluice.PerMinute(60), 1, 300 * ms, time.Second},
	} {
		exactly(t, empty(c.from, 1), func(t *testing.T, b bucket) {
			w := b.join(bg, c.n)
			b.until(c.at)
			require.NoError(t, b.SetRate(c.to))
			assert.Equal(t, outcome{at: c.want}, <-w, "%+v", c)
		})
	}
}

func TestSettingTheSameRateChangesNothing(t *testing.T) {
	exactly(t, empty(sluice.PerSecond(1), 1), func(t *testing.T, b bucket) {
		w := b.join(bg, 2)
		for b.age() < 3*time.Second {
			require.NoError(t, b.SetRate(sluice.PerSecond(1)))
			time.Sleep(7 * ms)
		}
		assert.Equal(t, outcome{at: 2 * time.Second}, <-w)
	})
}

func TestPauseHoldsBackStoredTokens(t *testing.T) {
	for _, burst := range []int{1, 5} {
		exactly(t, full(sluice.PerSecond(1), burst), func(t *testing.T, b bucket) {
			require.NoError(t, b.SetRate(sluice.PerSecond(0)))
			assert.False(t, b.Allow())
			for name, take := range ways {
				ctx, cancel := context.WithTimeout(bg, time.Minute)
				assert.Zero(t, take(ctx, b), name)
				cancel()
			}
			w := b.join(bg, 1)
			b.until(time.Hour)
			require.NoError(t, b.SetRate(sluice.PerSecond(1)))
			assert.Equal(t, outcome{at: time.Hour}, <-w)
			assert.Equal(t, burst-1, b.takeAll())
		})
	}
}

func TestTokensPutBackDoNotAddToABareReceive(t *testing.T) {
	for _, burst := range []int{1, 2} {
		exactly(t, full(sluice.PerSecond(1), burst), func(t *testing.T, b bucket) {
			ctx, cancel := context.WithCancel(bg)
			w := b.join(ctx, 10)
			<-b.C()
			cancel()
			<-w
			assert.Equal(t, burst, 1+b.takeAll(), "tokens granted at one instant")
		})
	}
}
