package pool_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func TestQueueHoldsExactlyItsSize(t *testing.T) {
	for name, cfg := range map[string]pool.Config{
		"no worker": {Workers: 1, Queue: 2},
		"no token":  {Workers: 9, Queue: 2, Rate: sluice.PerHour(1)},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				p := k.open(t, cfg, hang)
				for i, want := range []error{nil, nil, nil, sluice.ErrFull, sluice.ErrFull} {
					require.ErrorIs(t, p.TrySubmit(bg, i), want)
					synctest.Wait()
				}
				assert.Equal(t, []int{0, 1, 2}, p.Close())
			})
		})
	}
}

func TestBlockedSubmittersEnterInArrivalOrder(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1, Queue: 1}, log.record(take(time.Second)))
		submit(t, p, 0, 1)
		impatient, cancel := context.WithTimeout(bg, 500*ms)
		defer cancel()
		var results []<-chan error
		for i, ctx := range []context.Context{bg, impatient, bg, bg} {
			results = append(results, block(t, func() error { return p.Submit(ctx, 2+i) }))
		}
		for i, want := range []struct {
			err error
			by  time.Duration
		}{{nil, time.Second}, {context.DeadlineExceeded, time.Second}, {nil, 2 * time.Second}, {nil, 3 * time.Second}} {
			require.ErrorIs(t, <-results[i], want.err)
			assert.Equal(t, want.by, log.now())
			require.ErrorIs(t, p.TrySubmit(bg, 9), sluice.ErrFull, "nobody overtakes")
		}
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 1@1s 2@2s 4@3s 5@4s", log.String())
	})
}

func TestItemsThatFreeWorkersCanStartNeedNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := plain.open(t, pool.Config{Workers: 20, Queue: 5}, hang)
		for i := range 25 {
			require.NoError(t, p.TrySubmit(bg, i))
			require.LessOrEqual(t, p.Stats().Waiting, 5)
		}
		assert.ErrorIs(t, p.TrySubmit(bg, 25), sluice.ErrFull)
	})
}

func TestMoreWorkersLetNobodyOvertake(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 1, Queue: 1}, hang)
		submit(t, p, 0, 1)
		earlier := block(t, func() error { return p.Submit(bg, 2) })
		require.NoError(t, p.SetWorkers(3))
		submit(t, p, 3)
		require.NoError(t, <-earlier)
		assert.Equal(t, upTo(4), p.Close())
	})
}

func TestSubmitWaitsUntilItsDeadline(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p, begin := k.open(t, pool.Config{Workers: 1, Queue: 1, Rate: sluice.PerHour(1)}, succeed), time.Now()
		submit(t, p, 0, 1)
		ctx, cancel := context.WithTimeout(bg, time.Minute)
		defer cancel()
		require.ErrorIs(t, p.Submit(ctx, 2), context.DeadlineExceeded)
		assert.Equal(t, time.Minute, time.Since(begin))
		assert.Equal(t, []int{1}, p.Close())
	})
}

func TestDeadContextAlwaysLoses(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 1}, succeed)
		dead, cancel := context.WithCancel(bg)
		cancel()
		for i := range 100 {
			require.ErrorIs(t, p.Submit(dead, i), context.Canceled)
			require.ErrorIs(t, p.TrySubmit(dead, i), context.Canceled)
		}
		require.NoError(t, p.Drain(bg))
		assert.Zero(t, p.Stats())
		for range 100 {
			require.ErrorIs(t, p.Drain(dead), context.Canceled)
		}
	})
}

func TestSubmittersContextDoesNotReachTheHandler(t *testing.T) {
	type name struct{}
	both(t, func(t *testing.T, k kind) {
		p := k.openUnder(context.WithValue(bg, name{}, "pool"), t, pool.Config{Workers: 1}, func(ctx context.Context, i int) error {
			assert.Equal(t, "pool", ctx.Value(name{}))
			return take(time.Second)(ctx, i)
		})
		ctx, cancel := context.WithCancel(context.WithValue(bg, name{}, "submitter"))
		require.NoError(t, p.Submit(ctx, 0))
		cancel()
		assert.NoError(t, p.Drain(bg))
	})
}

func TestFanOutCannotDeadlock(t *testing.T) {
	for name, cfg := range map[string]pool.Config{
		"one worker": {Workers: 1, Queue: 1},
		"paced":      {Workers: 4, Queue: 1, Rate: sluice.PerSecond(10)},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				var p anyPool
				p = k.open(t, cfg, func(ctx context.Context, depth int) error {
					if time.Sleep(ms); depth == 0 { // Drain has begun by now
						return nil
					}
					derived, cancel := context.WithTimeout(ctx, time.Hour)
					defer cancel()
					return errors.Join(p.Submit(ctx, depth-1), p.Submit(derived, depth-1))
				})
				submit(t, p, 6)
				require.NoError(t, p.Drain(bg))
				assert.EqualValues(t, 127, p.Stats().Completed)
			})
		})
	}
}

func TestFanOutTrySubmitRespectsQueue(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		var p anyPool
		p = k.open(t, pool.Config{Workers: 1, Queue: 1}, log.record(func(ctx context.Context, i int) error {
			if time.Sleep(time.Second); i == 0 {
				got := []error{p.TrySubmit(bg, 9), p.TrySubmit(ctx, 1), p.TrySubmit(ctx, 2)}
				assert.Equal(t, []error{sluice.ErrClosed, nil, sluice.ErrFull}, got)
			}
			return nil
		}))
		submit(t, p, 0)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 1@1s", log.String())
	})
}

func TestFanOutThroughANestedPool(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var outer anyPool
		outer = k.open(t, pool.Config{Workers: 1, Queue: 1}, func(ctx context.Context, i int) error {
			if i < 9 {
				return nil
			}
			return pool.Each(ctx, pool.Config{Workers: 2}, count(5), outer.Submit)
		})
		submit(t, outer, 9)
		require.NoError(t, outer.Drain(bg))
		assert.EqualValues(t, 6, outer.Stats().Completed)
	})
}

func TestAnotherPoolsHandlerFeelsBackpressure(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		cfg := pool.Config{Workers: 1, Queue: 1}
		second := k.open(t, cfg, take(time.Second))
		first, begin := k.open(t, cfg, second.Submit), time.Now()
		submit(t, first, upTo(5)...)
		require.NoError(t, first.Drain(bg))
		assert.Equal(t, 3*time.Second, time.Since(begin))
	})
}

func TestFinishedHandlersContextIsNoFanOut(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		first := make(chan context.Context, 1)
		p := k.open(t, pool.Config{Workers: 1, Rate: sluice.PerHour(1), Queue: 1}, func(ctx context.Context, _ int) error {
			first <- context.WithoutCancel(ctx)
			return nil
		})
		submit(t, p, 0, 1)
		synctest.Wait()
		late := block(t, func() error { return p.Submit(<-first, 2) })
		assert.Equal(t, []int{1}, p.Close())
		assert.ErrorIs(t, <-late, sluice.ErrClosed)
	})
}
