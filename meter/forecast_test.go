package meter_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// spentWithWaiters returns a spent Meter on which n callers wait for a token each.
func spentWithWaiters(t *testing.T, l sluice.Limit, n int) *meter.Meter {
	t.Helper()
	m, err := meter.New(l)
	require.NoError(t, err)
	m.TakeAvailable(l.Quota())
	for range n {
		go func() { _ = m.Wait(t.Context()) }()
	}
	synctest.Wait()
	return m
}

func TestLargeWaiterWhoLeftALongQueueDelaysNoReservation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := spentWithWaiters(t, sluice.Limit{Rate: sluice.PerSecond(10), Burst: 1, Algorithm: sluice.TokenBucket}, 40)
		_, err := m.Reserve(1)
		require.NoError(t, err)
		impatient, leave := context.WithCancel(t.Context())
		go func() { _ = m.WaitN(impatient, 36_000) }()
		synctest.Wait()
		leave()
		synctest.Wait()

		r, err := m.Reserve(1)
		require.NoError(t, err)
		assert.Equal(t, 4200*time.Millisecond, r.Delay())
		begin := time.Now()
		require.NoError(t, m.Wait(t.Context()))
		assert.Equal(t, 4300*time.Millisecond, time.Since(begin))
	})
}

func TestReservationsCancelledBehindAWaiterLeaveNoTraceInAWindow(t *testing.T) {
	for _, algorithm := range []sluice.Algorithm{sluice.FixedWindow, sluice.SlidingWindow} {
		synctest.Test(t, func(t *testing.T) {
			m := spentWithWaiters(t, sluice.Limit{Rate: sluice.PerSecond(10), Algorithm: algorithm}, 1)
			for _, n := range []int{1, 10, 9, 5} {
				var first time.Duration
				for i := range 30 {
					r, err := m.Reserve(n)
					require.NoError(t, err)
					if i == 0 {
						first = r.Delay()
					}
					require.Equal(t, first, r.Delay(), "%v, reservation %d of %d", algorithm, i, n)
					r.Cancel()
				}
			}
		})
	}
}
