package leakyqueue_test

import (
	"context"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
)

func TestBadSettingsNameTheField(t *testing.T) {
	for field, configs := range map[string][]leakyqueue.Config{
		"Rate": {
			{Capacity: 1},
			{Capacity: 1, Rate: sluice.Every(0)},
			{Capacity: 1, Rate: sluice.PerSecond(0)},
			{Capacity: 1, Rate: sluice.PerSecond(-1)},
			{Capacity: 1, Rate: sluice.PerSecond(10_000_001)},
		},
		"Capacity": {
			{Rate: sluice.PerSecond(1)},
			{Rate: sluice.PerSecond(1), Capacity: -1},
			{Rate: sluice.PerSecond(1), Capacity: 1<<24 + 1},
			{Rate: sluice.PerSecond(1), Capacity: math.MaxInt},
		},
	} {
		for _, cfg := range configs {
			_, err := leakyqueue.New[int](cfg)
			require.ErrorIs(t, err, sluice.ErrInvalid, "%+v", cfg)
			require.ErrorContains(t, err, field)
		}
	}
	_, err := leakyqueue.New[[1 << 15]byte](leakyqueue.Config{Rate: sluice.PerSecond(1), Capacity: 1 << 24})
	require.ErrorIs(t, err, sluice.ErrInvalid, "512 GB of items")
	require.ErrorIs(t, open(t, sluice.PerSecond(1), 1).SetRate(sluice.Rate{}), sluice.ErrInvalid)
}

func TestHoldsExactlyCapacity(t *testing.T) {
	for _, capacity := range []int{1, 2, 3, 100} {
		exactly(t, sluice.PerHour(1), capacity, func(t *testing.T, q queue) {
			q.fill(t, 0, capacity)
			for i := range 3 {
				require.ErrorIs(t, q.TryPush(-1), sluice.ErrFull)
				assert.Equal(t, capacity, q.Len())
				assert.Equal(t, i, <-q.Out())
				q.fill(t, capacity+i, 1) // the room is there as soon as the item has left
			}
		})
	}
}

func TestBlockedPushersAreServedInArrivalOrder(t *testing.T) {
	for _, capacity := range []int{1, 3} {
		exactly(t, sluice.PerSecond(1), capacity, func(t *testing.T, q queue) {
			q.fill(t, 0, capacity)
			var pushers []<-chan outcome
			for i := range 5 {
				pushers = append(pushers, q.startPush(bg, capacity+i))
			}
			for i := range capacity + 5 {
				at := time.Duration(i) * time.Second
				q.expect(t, i, at)
				if i < len(pushers) {
					require.ErrorIs(t, q.TryPush(-1), sluice.ErrFull, "it overtook a blocked Push")
					assert.Equal(t, outcome{at: at}, <-pushers[i])
				}
			}
		})
	}
}

func TestFailedPushTakesNoPlace(t *testing.T) {
	exactly(t, sluice.PerSecond(1), 2, func(t *testing.T, q queue) {
		dead, cancel := context.WithCancel(bg)
		cancel()
		for range 1000 {
			require.ErrorIs(t, q.Push(dead, -1), context.Canceled)
		}
		q.fill(t, 0, 2)
		brief, cancel := context.WithTimeout(bg, 50*ms)
		defer cancel()
		impatient := q.startPush(brief, -1)
		q.startPush(bg, 2)
		assert.Equal(t, outcome{50 * ms, context.DeadlineExceeded}, <-impatient)
		q.expect(t, 0, 50*ms, 1050*ms, 2050*ms)
		assert.Zero(t, q.Len())
	})
}

func TestStats(t *testing.T) {
	exactly(t, sluice.PerSecond(1), 2, func(t *testing.T, q queue) {
		assert.Equal(t, sluice.Stats{}, q.Stats())
		q.fill(t, 0, 2)
		require.ErrorIs(t, q.TryPush(-1), sluice.ErrFull)
		blocked := q.startPush(bg, 2)
		assert.Equal(t, sluice.Stats{Admitted: 2, Refused: 1, Waiting: 2}, q.Stats())
		q.until(time.Minute)
		<-q.Out()
		<-blocked
		want := sluice.Stats{Admitted: 3, Refused: 1, Completed: 1, Waiting: 2, Waited: time.Minute}
		assert.Equal(t, want, q.Stats())
		q.Close()
		want.Waiting, want.Waited = 0, 3*time.Minute
		assert.Equal(t, want, q.Stats())
	})
}

func TestPushDoesNotAllocate(t *testing.T) {
	for _, capacity := range []int{1, 1000} { // one that blocks, and one that does not
		exactly(t, sluice.PerSecond(10), capacity, func(t *testing.T, q queue) {
			go func() {
				for range q.Out() {
					continue
				}
			}()
			assert.Zero(t, testing.AllocsPerRun(100, func() { _ = q.Push(bg, 1) }))
			assert.Zero(t, testing.AllocsPerRun(100, func() { _ = q.TryPush(1) }))
		})
	}
}

func TestDeliveredItemIsNotKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, err := leakyqueue.New[*[1024]byte](leakyqueue.Config{Rate: sluice.PerSecond(1), Capacity: 2})
		require.NoError(t, err)
		defer q.Close()
		require.NoError(t, q.Push(bg, new([1024]byte)))
		item := weak.Make(<-q.Out())
		synctest.Wait()
		runtime.GC()
		assert.Nil(t, item.Value())
	})
}

func TestWaitedRunsFromThePushUntilTheItemLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, err := leakyqueue.New[int](leakyqueue.Config{Rate: sluice.PerSecond(1), Capacity: 3})
		require.NoError(t, err)
		for i := range 3 {
			require.NoError(t, q.TryPush(i))
		}
		time.Sleep(time.Second) // the consumer is late
		<-q.Out()
		<-q.Out()
		assert.Equal(t, (1+2)*time.Second, q.Stats().Waited)
		time.Sleep(time.Minute)
		q.Close()
		assert.Equal(t, (1+2+62)*time.Second, q.Stats().Waited)
	})
}
