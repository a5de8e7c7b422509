package meter_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

// A waiter is a call of WaitN on its own goroutine.
type waiter struct {
	cancel func()
	done   chan struct{}
	took   time.Duration
	err    error
}

// startWait returns once the call has blocked or returned.
func startWait(m *meter.Meter, n int) *waiter {
	ctx, cancel := context.WithCancel(context.Background())
	w := &waiter{done: make(chan struct{}), cancel: func() { cancel(); synctest.Wait() }}
	go func() {
		defer close(w.done)
		start := time.Now()
		w.err = m.WaitN(ctx, n)
		w.took = time.Since(start)
	}()
	synctest.Wait()
	return w
}

func (w *waiter) grantedAfter(t *testing.T, want time.Duration) {
	t.Helper()
	<-w.done
	require.NoError(t, w.err)
	assert.Equal(t, want, w.took)
}

func (w *waiter) failsWith(t *testing.T, want error) {
	t.Helper()
	<-w.done
	require.ErrorIs(t, w.err, want)
}

func TestIdlingEarnsOnlyBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeter(t, bucket(sluice.PerSecond(1), 3))
		time.Sleep(30 * time.Second)
		for i := range 10 {
			startWait(m, 1).grantedAfter(t, time.Duration(min(i/3, 1))*time.Second)
		}
		assert.Equal(t, sluice.Stats{Admitted: 10, Waited: 7 * time.Second}, m.Stats())
	})
}

func TestWaitersGoInArrivalOrder(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := drained(t, storetest.Limit(a, 1, time.Second))
		var line []*waiter
		for range 20 {
			line = append(line, startWait(m, 1))
		}
		assert.Equal(t, 20, m.Stats().Waiting)
		for i, w := range line {
			w.grantedAfter(t, time.Duration(i+1)*time.Second)
		}
		assert.Equal(t, sluice.Stats{Admitted: 21, Waited: 210 * time.Second}, m.Stats())
	})
}

func TestLargeWaiterIsNotOvertaken(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 10, time.Second))
		require.True(t, m.AllowN(5))
		large, small := startWait(m, 10), startWait(m, 1)
		assert.False(t, m.Allow())
		assert.Zero(t, m.TakeAvailable(5))
		if a == sluice.TokenBucket {
			large.grantedAfter(t, 500*ms)
			small.grantedAfter(t, 600*ms)
		} else {
			large.grantedAfter(t, time.Second)
			small.grantedAfter(t, 2*time.Second)
		}
	})
}

func TestBucketWaitsForMoreThanBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeter(t, bucket(sluice.PerSecond(10), 10))
		time.Sleep(time.Hour)
		first, second := startWait(m, 50), startWait(m, 30)
		first.grantedAfter(t, 4*time.Second)
		second.grantedAfter(t, 7*time.Second)

		w := startWait(m, 1000)
		time.Sleep(time.Minute)
		w.cancel()
		w.failsWith(t, context.Canceled)
		assert.Equal(t, 10, m.TakeAvailable(1000), "only Burst of its tokens are kept")
	})
}

func TestCancelledWaitersDelayNobody(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := drained(t, storetest.Limit(a, 1, 100*ms))
		var quitters []*waiter
		for range 100 {
			quitters = append(quitters, startWait(m, 1))
		}
		patient := startWait(m, 1)
		time.Sleep(50 * ms)
		for _, w := range quitters {
			w.cancel()
			w.failsWith(t, context.Canceled)
		}
		patient.grantedAfter(t, 100*ms)
		assert.Equal(t, sluice.Stats{Admitted: 2, Waited: 100*50*ms + 100*ms}, m.Stats())
	})
}

func TestCancelledLargeWaiterLetsTheNextGoAtOnce(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 10, time.Hour))
		require.True(t, m.Allow())
		large, small := startWait(m, 10), startWait(m, 1)
		time.Sleep(time.Second)
		large.cancel()
		small.grantedAfter(t, time.Second)
	})
}

func TestDeadContextLosesAndLiveOneWaits(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m, start := newMeter(t, storetest.Limit(a, 10, time.Hour)), time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		require.NoError(t, m.Wait(ctx))
		require.ErrorIs(t, m.WaitN(ctx, 10), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		for range 1000 {
			require.ErrorIs(t, m.Wait(ctx), context.DeadlineExceeded)
		}
		assert.Equal(t, 9, m.TakeAvailable(10))
	})
}

func TestNewLimitReachesWaiters(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := drained(t, storetest.Limit(a, 1, time.Minute))
		w := startWait(m, 1)
		require.NoError(t, m.SetLimit(storetest.Limit(a, 1, 10*ms)))
		w.grantedAfter(t, 10*ms)

		w = startWait(m, 1)
		require.NoError(t, m.SetLimit(storetest.Limit(a, 1, time.Hour)))
		if a == sluice.FixedWindow {
			w.grantedAfter(t, time.Hour-10*ms)
		} else {
			w.grantedAfter(t, time.Hour)
		}
	})
}

func TestSameLimitAgainChangesNothing(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		l := storetest.Limit(a, 1, time.Second)
		m := drained(t, l)
		w := startWait(m, 1)
		for range 9 {
			time.Sleep(100 * ms)
			require.NoError(t, m.SetLimit(l))
		}
		w.grantedAfter(t, time.Second)
	})
}

func TestWaiterThatNoLongerFitsAWindowFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := drained(t, storetest.Limit(sluice.SlidingLog, 10, time.Second))
		first, large, last := startWait(m, 3), startWait(m, 8), startWait(m, 3)
		require.NoError(t, m.SetLimit(storetest.Limit(sluice.SlidingLog, 5, time.Second)))
		large.failsWith(t, sluice.ErrTooLarge)
		assert.Zero(t, large.took)
		first.grantedAfter(t, time.Second)
		last.grantedAfter(t, 2*time.Second)
	})
}

func TestWaitedStartsAgainAfterCenturies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const century = 100 * 365 * 24 * time.Hour
		m := drained(t, bucket(sluice.Every(2*century), 1))
		line := []*waiter{startWait(m, 1), startWait(m, 1), startWait(m, 1)}
		time.Sleep(century)
		for _, w := range line {
			w.cancel()
		}
		assert.Equal(t, century-(math.MaxInt64-2*century)-1, m.Stats().Waited)
	})
}

func TestLateTokensAreKeptOnlyForCallersWhoKeepWaiting(t *testing.T) {
	const rate = 1_000_000
	start := time.Now()
	m := newMeter(t, bucket(sluice.PerSecond(rate), 1))
	taken := 0
	// Timers are always a little late, so sooner or later a Wait leaves tokens behind.
	for spare := 0; spare < 2; taken += 2 + spare {
		require.Less(t, time.Since(start), time.Minute)
		require.NoError(t, m.WaitN(context.Background(), 2))
		require.False(t, m.AllowN(2), "more than Burst")
		spare = m.TakeAvailable(rate)
		assert.LessOrEqual(t, spare, 1+rate/50, "20 ms' worth")
	}
	assert.LessOrEqual(t, float64(taken), 1+rate*time.Since(start).Seconds())
	time.Sleep(30 * ms)
	assert.Equal(t, 1, m.TakeAvailable(rate))
}
