package leakyqueue_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var bg = context.Background()

// queue is a Queue that knows its age.
type queue struct {
	*leakyqueue.Queue[int]
	born time.Time
}

func open(t *testing.T, rate sluice.Rate, capacity int) queue {
	t.Helper()
	born := time.Now()
	q, err := leakyqueue.New[int](leakyqueue.Config{Rate: rate, Capacity: capacity})
	require.NoError(t, err)
	t.Cleanup(func() { q.Close() })
	return queue{q, born}
}

// exactly runs f on a new queue and an exact clock.
func exactly(t *testing.T, rate sluice.Rate, capacity int, f func(*testing.T, queue)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { f(t, open(t, rate, capacity)) })
}

func (q queue) age() time.Duration { return time.Since(q.born) }

// until sleeps to the given age, and lets all that is due then happen.
func (q queue) until(age time.Duration) {
	time.Sleep(age - q.age())
	synctest.Wait()
}

// fill pushes the n items from first up, for which there must be room.
func (q queue) fill(t *testing.T, first, n int) {
	t.Helper()
	for i := range n {
		require.NoError(t, q.TryPush(first+i))
	}
}

// expect receives the items from first up, at the given ages.
func (q queue) expect(t *testing.T, first int, ages ...time.Duration) {
	t.Helper()
	for i, age := range ages {
		require.Equal(t, first+i, <-q.Out())
		require.Equal(t, age, q.age(), "item %d", first+i)
	}
}

// outcome is when and how a call ended.
type outcome struct {
	at  time.Duration
	err error
}

// start lets call run until it blocks.
func (q queue) start(call func() error) <-chan outcome {
	c := make(chan outcome, 1)
	go func() {
		err := call()
		c <- outcome{q.age(), err}
	}()
	synctest.Wait()
	return c
}

func (q queue) startPush(ctx context.Context, v int) <-chan outcome {
	return q.start(func() error { return q.Push(ctx, v) })
}

func (q queue) startDrain(ctx context.Context) <-chan outcome {
	return q.start(func() error { return q.Drain(ctx) })
}

// earned returns how many items r lets out in d.
func earned(r sluice.Rate, d time.Duration) float64 {
	return float64(r.N) * float64(d) / float64(r.Per)
}
