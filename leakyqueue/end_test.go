package leakyqueue_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// assertEnded checks that q takes nothing, and has nothing more to give.
func (q queue) assertEnded(t *testing.T) {
	t.Helper()
	select {
	case _, open := <-q.Out():
		assert.False(t, open, "an item is on offer")
	default:
		t.Error("Out is still open")
	}
	require.ErrorIs(t, q.Push(bg, -1), sluice.ErrClosed)
	require.ErrorIs(t, q.TryPush(-1), sluice.ErrClosed)
	require.ErrorIs(t, q.SetRate(sluice.PerSecond(1)), sluice.ErrClosed)
	assert.Zero(t, q.Len())
	assert.Nil(t, q.Close())
}

func TestDrainFinishesWhatWasAccepted(t *testing.T) {
	exactly(t, sluice.PerSecond(1), 3, func(t *testing.T, q queue) {
		q.fill(t, 0, 3)
		blocked := q.startPush(bg, -1)
		first, second := q.startDrain(bg), q.startDrain(bg)
		assert.Equal(t, outcome{0, sluice.ErrClosed}, <-blocked)
		q.expect(t, 0, 0)
		require.ErrorIs(t, q.TryPush(-1), sluice.ErrClosed)
		q.expect(t, 1, time.Second, 2*time.Second)
		assert.Equal(t, outcome{at: 2 * time.Second}, <-first)
		assert.Equal(t, outcome{at: 2 * time.Second}, <-second)
		q.assertEnded(t)
		require.NoError(t, q.Drain(bg))
	})
}

func TestDrainOfAnEmptyQueueReturnsAtOnce(t *testing.T) {
	for _, rate := range []int{0, 1} {
		exactly(t, sluice.PerSecond(1), 1, func(t *testing.T, q queue) {
			require.NoError(t, q.SetRate(sluice.PerSecond(rate)))
			assert.Equal(t, outcome{}, <-q.startDrain(bg))
			q.assertEnded(t)
		})
	}
}

func TestWorkGoesOnAfterDrainGivesUp(t *testing.T) {
	for _, patience := range []time.Duration{0, time.Minute} {
		exactly(t, sluice.PerSecond(1), 3, func(t *testing.T, q queue) {
			q.fill(t, 0, 3)
			ctx, cancel := context.WithTimeout(bg, patience)
			defer cancel()
			assert.Equal(t, outcome{patience, context.DeadlineExceeded}, <-q.startDrain(ctx))
			require.ErrorIs(t, q.Push(bg, -1), sluice.ErrClosed)
			q.expect(t, 0, patience, patience+time.Second)
			assert.Equal(t, []int{2}, q.Close())
		})
	}
}

func TestCloseReturnsTheRestInOrder(t *testing.T) {
	for received, want := range [][]int{{0, 1, 2}, {1, 2}, {2}, nil} {
		for _, idle := range []time.Duration{0, time.Hour} { // the next item is not due, or is on offer
			exactly(t, sluice.PerSecond(1), 3, func(t *testing.T, q queue) {
				q.fill(t, 0, 3)
				for range received {
					<-q.Out()
				}
				time.Sleep(idle)
				assert.Equal(t, want, q.Close())
				q.assertEnded(t)
			})
		}
	}
}

func TestCloseWakesEveryCaller(t *testing.T) {
	for name, block := range map[string]func(queue) <-chan outcome{
		"Push":  func(q queue) <-chan outcome { return q.startPush(bg, -1) },
		"Drain": func(q queue) <-chan outcome { return q.startDrain(bg) },
	} {
		exactly(t, sluice.PerHour(1), 1, func(t *testing.T, q queue) {
			q.fill(t, 7, 1)
			var callers []<-chan outcome
			for range 100 {
				callers = append(callers, block(q))
			}
			assert.Equal(t, []int{7}, q.Close())
			for _, c := range callers {
				assert.Equal(t, outcome{0, sluice.ErrClosed}, <-c, name)
			}
			require.ErrorIs(t, q.Drain(bg), sluice.ErrClosed)
		})
	}
}
