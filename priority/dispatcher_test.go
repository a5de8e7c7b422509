package priority_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

var errBoom = errors.New("boom")

// oneWorker is two tiers under 10/s, whose handlers never overlap.
func oneWorker(low tier) priority.Config[int] {
	return priority.Config[int]{Limits: limits(10, tier{}, low), Workers: 1}
}

// later runs f on a goroutine of its own, until it blocks or returns.
func later(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	return result
}

func TestSubmitBlocksOnItsOwnTierAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []int
		d := dispatch(t, oneWorker(tier{Queue: 1}), func(_ context.Context, n int) error {
			order = append(order, n)
			return nil
		})
		submit(t, d, "b", 1, 2)
		brief, cancel := context.WithTimeout(ctx, 50*ms)
		defer cancel()
		third := later(func() error { return d.Submit(ctx, "b", 3) })
		gaveUp := later(func() error { return d.Submit(brief, "b", -1) })
		fourth := later(func() error { return d.Submit(ctx, "b", 4) })
		require.ErrorIs(t, d.TrySubmit(ctx, "b", -2), sluice.ErrFull)
		submit(t, d, "a", 10)

		require.ErrorIs(t, <-gaveUp, context.DeadlineExceeded)
		require.ErrorIs(t, d.Submit(brief, "a", -3), context.DeadlineExceeded)
		require.ErrorIs(t, d.TrySubmit(brief, "a", -4), context.DeadlineExceeded)
		require.NoError(t, errors.Join(<-third, <-fourth, d.Drain(ctx)))
		assert.Equal(t, []int{1, 10, 2, 3, 4}, order)
		assert.Equal(t, map[string]sluice.Stats{
			"a": {Admitted: 1, Completed: 1, Waited: 100 * ms},
			"b": {Admitted: 4, Completed: 4, Refused: 1, Waited: 400 * ms},
		}, d.Stats())
	})
}

func TestLargerQueueLetsSubmittersIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dispatch(t, oneWorker(tier{Queue: 1}), nop)
		submit(t, d, "b", 1, 2)
		blocked := later(func() error { return d.Submit(ctx, "b", 3) })
		require.NoError(t, d.SetLimits(oneWorker(tier{Queue: 2}).Limits))
		assert.Equal(t, 2, d.Stats()["b"].Waiting)
		assert.NoError(t, <-blocked)
	})
}

func TestFailureStopsTheDispatcher(t *testing.T) {
	panicked := func(t *testing.T, err error) { assert.ErrorAs(t, err, new(*sluice.PanicError)) }
	boom := func(t *testing.T, err error) { assert.ErrorIs(t, err, errBoom) }
	for name, c := range map[string]struct {
		fail  func() error
		check func(*testing.T, error)
	}{
		"error":         {func() error { return errBoom }, boom},
		"panic":         {func() error { panic("boom") }, panicked},
		"Goexit":        {func() error { runtime.Goexit(); return nil }, panicked},
		"past Attempts": {func() error { return sluice.RetryAfter(time.Second, errBoom) }, boom},
		"past MaxPause": {func() error { return sluice.RetryAfter(2*time.Hour, errBoom) }, boom},
	} {
		bubble(t, name, func(t *testing.T) {
			d := dispatch(t, oneWorker(tier{}), func(_ context.Context, n int) error {
				if n == 2 {
					return c.fail()
				}
				return nil
			})
			submit(t, d, "b", 1, 2, 3, 4)
			c.check(t, d.Drain(ctx))
			err := d.Submit(ctx, "a", 5)
			require.ErrorIs(t, err, sluice.ErrClosed)
			c.check(t, err)
			assert.Equal(t, map[string][]int{"b": {2, 3, 4}}, d.Close())
			assert.EqualValues(t, 1, d.Stats()["b"].Failed)
		})
	}
}

func TestRetryAfterPausesEveryTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begin, starts := time.Now(), map[int]times{}
		d := dispatch(t, oneWorker(tier{}), func(ctx context.Context, n int) error {
			if starts[n] = append(starts[n], time.Since(begin)); n == 1 && sluice.Attempt(ctx) == 1 {
				return sluice.RetryAfter(7*time.Second, nil)
			}
			return nil
		})
		submit(t, d, "b", 1, 2)
		submit(t, d, "a", 10)
		require.NoError(t, d.Drain(ctx))
		assert.Equal(t, map[int]times{10: {7000 * ms}, 1: {0, 7100 * ms}, 2: {7200 * ms}}, starts)
	})
}

func TestFanOutPassesQueueAndDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d *priority.Dispatcher[int]
		d = dispatch(t, oneWorker(tier{Queue: 1}), func(ctx context.Context, depth int) error {
			if depth == 0 {
				return nil
			}
			return errors.Join(d.Submit(ctx, "b", depth-1), d.Submit(ctx, "b", depth-1), d.TrySubmit(ctx, "a", 0))
		})
		submit(t, d, "a", 4)
		require.NoError(t, d.Drain(ctx))
		assert.EqualValues(t, 16, d.Stats()["a"].Completed)
		assert.EqualValues(t, 30, d.Stats()["b"].Completed)
	})
}

func TestDrainGoesOnPastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, begin := dispatch(t, oneWorker(tier{}), nop), time.Now()
		submit(t, d, "b", 1, 2, 3, 4)
		brief, cancel := context.WithTimeout(ctx, 150*ms)
		defer cancel()
		require.ErrorIs(t, d.Drain(brief), context.DeadlineExceeded)
		require.ErrorIs(t, d.Submit(ctx, "a", 5), sluice.ErrClosed)
		require.NoError(t, d.Drain(ctx))
		assert.Equal(t, 300*ms, time.Since(begin))
		assert.Nil(t, d.Close())
	})
}

func TestCloseReturnsWhatIsStillToDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		joined := false
		d := dispatch(t, oneWorker(tier{Queue: 2}), func(ctx context.Context, _ int) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			joined = true
			return ctx.Err()
		})
		submit(t, d, "b", 1, 2, 3)
		submit(t, d, "a", 10, 11)
		blocked := later(func() error { return d.Submit(ctx, "b", 4) })
		assert.Equal(t, map[string][]int{"a": {10, 11}, "b": {1, 2, 3}}, d.Close())
		assert.True(t, joined)
		assert.Nil(t, d.Close())
		for _, err := range []error{<-blocked, d.Drain(ctx), d.TrySubmit(ctx, "a", 5), d.SetWorkers(2)} {
			assert.ErrorIs(t, err, sluice.ErrClosed)
		}
	})
}

func TestCloseWakesDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dispatch(t, oneWorker(tier{}), nop)
		submit(t, d, "b", 1, 2)
		drained := later(func() error { return d.Drain(ctx) })
		var closers sync.WaitGroup
		closers.Go(func() { d.Close() })
		closers.Go(func() { d.Close() })
		closers.Wait()
		assert.ErrorIs(t, <-drained, sluice.ErrClosed)
	})
}

func TestEndOfItsContextStopsTheDispatcher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithTimeout(ctx, 150*ms)
		defer cancel()
		d, err := priority.New(parent, oneWorker(tier{}), nop)
		require.NoError(t, err)
		submit(t, d, "b", 1, 2, 3, 4)
		require.ErrorIs(t, d.Drain(ctx), context.DeadlineExceeded)
		assert.Equal(t, map[string][]int{"b": {3, 4}}, d.Close())
	})
}
