package meter

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

func TestStallEndsInNoFlood(t *testing.T) {
	const rate = 10_000
	m, err := New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(rate), Burst: 1})
	require.NoError(t, err)
	var waiter sync.WaitGroup
	waiter.Go(func() {
		if assert.NoError(t, m.WaitN(context.Background(), rate/20)) {
			assert.LessOrEqual(t, m.TakeAvailable(rate), 1+rate/50, "20 ms' worth")
		}
	})
	for stats := m.Stats(); stats.Waiting == 0 && stats.Admitted == 0; stats = m.Stats() {
		time.Sleep(time.Millisecond)
	}
	m.mu.Lock()
	time.Sleep(150 * time.Millisecond)
	m.mu.Unlock()
	waiter.Wait()
}

func TestLastWaiterToLeaveStopsTheAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, err := New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerHour(1), Burst: 1})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		require.ErrorIs(t, m.WaitN(ctx, 2), context.DeadlineExceeded)
		assert.False(t, m.loop.Armed(), "it was still armed")
	})
}

// No timer is late in a bubble, so the test makes the first one so.
func TestCallerWhoWorksBetweenWaitsKeepsItsLateTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, err := New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(600), Burst: 1})
		require.NoError(t, err)
		require.True(t, m.Allow())
		m.lock()
		m.loop.Expect(m.ledger.due(1))
		m.mu.Unlock()
		time.Sleep(time.Second/600 + time.Millisecond)
		m.lock()
		m.loop.Expect(arith.Never)
		m.unlock()
		for range 6 {
			require.NoError(t, m.Wait(context.Background()))
			time.Sleep(1500 * time.Microsecond)
		}
		assert.Zero(t, m.Stats().Waited)
	})
}
