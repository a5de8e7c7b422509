package pool_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/growth"
	"github.com/sluice/sluice/pool"
)

func TestDoSpendsTokensOnlyOnCallersWhoAreThere(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var useful, wasted atomic.Int32
		begin := time.Now()
		p := k.open(t, pool.Config{Workers: 4, Rate: sluice.PerSecond(10)}, func(ctx context.Context, _ int) error {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) <= 0 {
				wasted.Add(1)
			} else if time.Since(begin) < time.Minute {
				useful.Add(1)
			}
			return nil
		})
		var callers sync.WaitGroup
		for i := range 1200 {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(bg, 2*time.Second)
				defer cancel()
				if err := p.Do(ctx, i); err != nil {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
			})
			pass(50 * ms)
		}
		callers.Wait()
		assert.EqualValues(t, 600, useful.Load())
		assert.Zero(t, wasted.Load())
	})
}

func TestDoKeepsItsErrorToItself(t *testing.T) {
	var panicked *sluice.PanicError
	for name, fail := range map[string]func() error{
		"error":      func() error { return errBoom },
		"RetryAfter": func() error { return sluice.RetryAfter(ms, errBoom) },
		"nested":     func() error { return sluice.Backoff(ms, sluice.RetryAfter(ms, errBoom)) },
		"panic":      func() error { panic(errBoom) },
		"Goexit":     func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				inner := k.open(t, pool.Config{Workers: 1}, func(context.Context, int) error { return fail() })
				outer := k.open(t, pool.Config{Workers: 1}, inner.Do)
				err := outer.Do(bg, 0)
				assert.True(t, errors.Is(err, errBoom) || errors.As(err, &panicked), "got %v", err)
				assert.Zero(t, outer.Stats().Retried, "the request for another try got out")
				require.NoError(t, inner.Drain(bg))
				assert.Nil(t, inner.Close())
			})
		})
	}
}

func TestDoGivesTheHandlerItsContextAndWaitsForIt(t *testing.T) {
	type name string
	both(t, func(t *testing.T, k kind) {
		begin := time.Now()
		ofPool := context.WithValue(context.WithValue(bg, name("both"), "pool"), name("pool"), "pool")
		p := k.openUnder(ofPool, t, pool.Config{Workers: 1}, func(ctx context.Context, _ int) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, []any{"caller", "pool", 1, time.Second},
				[]any{ctx.Value(name("both")), ctx.Value(name("pool")), sluice.Attempt(ctx), deadline.Sub(begin)})
			<-ctx.Done()
			time.Sleep(time.Second)
			return sluice.Backoff(0, errors.Join(errBoom, ctx.Err()))
		})
		ctx, cancel := context.WithTimeout(context.WithValue(bg, name("both"), "caller"), time.Second)
		defer cancel()
		err := p.Do(ctx, 0)
		require.ErrorIs(t, err, errBoom)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 2*time.Second, time.Since(begin))
	})
}

func TestCallsThatWouldDeadlockAHandlerAreInvalid(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var p anyPool
		p = k.open(t, pool.Config{Workers: 1}, func(ctx context.Context, _ int) error {
			assertInvalid(t, p.Do(ctx, 1), "Do")
			assertInvalid(t, p.Drain(ctx), "Drain")
			assertInvalid(t, p.Shutdown(ctx), "Shutdown")
			return nil
		})
		submit(t, p, 0)
		require.NoError(t, p.Do(bg, 0))
		require.NoError(t, p.Drain(bg))
		assert.EqualValues(t, 2, p.Stats().Completed)
	})
}

func TestDoThatGivesUpLeavesNothingBehind(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 1, Queue: 2}, hang)
		submit(t, p, 0, 1)
		heap := liveHeap()
		for i := range 20_000 {
			ctx, cancel := context.WithTimeout(bg, ms)
			require.ErrorIs(t, p.Do(ctx, i), context.DeadlineExceeded)
			cancel()
		}
		assert.Less(t, liveHeap()-heap, int64(1<<20))
		assert.Equal(t, []int{0, 1}, p.Close())
	})
}

func TestManyCallersWhoLeaveCostAlike(t *testing.T) {
	growth.AssertLinear(t, 500, func(t *testing.T, n int) {
		p := plain.open(t, pool.Config{Workers: 1, Queue: n}, hang)
		submit(t, p, 0, 1)
		var callers sync.WaitGroup
		for i := range n {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(bg, time.Duration(1+i*7919%n))
				defer cancel()
				assert.Error(t, p.Do(ctx, i))
			})
		}
		callers.Wait()
	})
}

func TestShutdownLetsRunningHandlersFinish(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		var p anyPool
		begin := time.Now()
		p = k.open(t, pool.Config{Workers: 4, Queue: 97}, func(ctx context.Context, i int) error {
			if err := take(10*time.Second)(ctx, i); err != nil || i > 0 {
				return err
			}
			return p.Submit(ctx, 100)
		})
		submit(t, p, upTo(100)...)
		queued := block(t, func() error { return p.Do(bg, -1) })
		blocked := block(t, func() error { return p.Submit(bg, -2) })
		drain := block(t, func() error { <-time.After(2 * time.Second); return p.Drain(bg) })
		pass(time.Second)

		brief, cancel := context.WithTimeout(bg, ms)
		defer cancel()
		require.ErrorIs(t, p.Shutdown(brief), context.DeadlineExceeded)
		require.ErrorIs(t, <-queued, sluice.ErrClosed)
		require.ErrorIs(t, <-blocked, sluice.ErrClosed)
		assert.Equal(t, time.Second+ms, time.Since(begin))
		require.NoError(t, p.Shutdown(bg))
		<-p.Done()
		assert.Equal(t, 10*time.Second, time.Since(begin))
		require.ErrorIs(t, <-drain, sluice.ErrClosed)
		assert.EqualValues(t, 4, p.Stats().Completed)
		assert.Equal(t, upTo(101)[4:], p.Close())
	})
}

func TestFailureDuringShutdownCutsOffNobody(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 3}, follow([]step{{time.Second, errBoom}, {runs: time.Minute}, {time.Second, sluice.Backoff(ms, errBoom)}}))
		submit(t, p, upTo(4)...)
		synctest.Wait()
		assert.Same(t, errBoom, p.Shutdown(bg))
		assert.Equal(t, []int{0, 2, 3}, p.Close())
	})
}

func TestPanicWithARetryAfterIsNotObeyedByAnEnclosingPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries := 0
		inner, err := pool.New(bg, pool.Config{Workers: 1}, func(context.Context, int) error {
			tries++
			panic(sluice.RetryAfter(time.Second, nil))
		})
		require.NoError(t, err)
		defer inner.Close()
		outer, err := pool.New(bg, pool.Config{Workers: 1}, inner.Do)
		require.NoError(t, err)
		defer outer.Close()
		require.Error(t, outer.Do(bg, 0))
		assert.Equal(t, 1, tries)
	})
}

func TestDoContextEndsAlikeHoweverItIsFirstUsed(t *testing.T) {
	looks := map[string]func(context.Context){
		"not at all": func(context.Context) {},
		"Done":       func(ctx context.Context) { ctx.Done() },
		"Err":        func(ctx context.Context) { _ = ctx.Err() },
	}
	for name, look := range looks {
		for _, byPool := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				both(t, func(t *testing.T, k kind) {
					ofPool, stopPool := context.WithCancelCause(bg)
					ofCaller, leave := context.WithCancelCause(bg)
					defer stopPool(nil)
					defer leave(nil)
					p := k.openUnder(ofPool, t, pool.Config{Workers: 1}, func(ctx context.Context, _ int) error {
						if look(ctx); byPool {
							stopPool(errBoom)
						} else {
							leave(errBoom)
						}
						time.Sleep(ms)
						assert.Equal(t, errBoom, context.Cause(ctx))
						child, cancel := context.WithCancel(ctx)
						defer cancel()
						assert.Equal(t, errBoom, context.Cause(child))
						<-ctx.Done()
						return ctx.Err()
					})
					require.ErrorIs(t, p.Do(ofCaller, 0), context.Canceled)
				})
			})
		}
	}
}

func TestDoContextKeepsWhicheverEndCameFirst(t *testing.T) {
	for name, tc := range map[string]struct {
		poolStops  time.Duration
		err, cause error
	}{
		"the pool's":   {time.Second, context.Canceled, errBoom},
		"the caller's": {3 * time.Second, context.DeadlineExceeded, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				ofPool, stopPool := context.WithCancelCause(bg)
				time.AfterFunc(tc.poolStops, func() { stopPool(errBoom) })
				ofCaller, cancel := context.WithTimeout(bg, 2*time.Second)
				defer cancel()
				p := k.openUnder(ofPool, t, pool.Config{Workers: 1}, func(ctx context.Context, _ int) error {
					time.Sleep(time.Minute)
					assert.Equal(t, tc.err, ctx.Err())
					return context.Cause(ctx)
				})
				assert.Equal(t, tc.cause, p.Do(ofCaller, 0))
			})
		})
	}
}

func TestCallerWhoLeavesAsItsTryEndsSitsOutNoBackoff(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		ctx, cancel := context.WithCancel(bg)
		p := k.open(t, pool.Config{Workers: 1}, func(context.Context, int) error {
			cancel()
			time.Sleep(ms / 2)
			return sluice.Backoff(time.Minute, errBoom)
		})
		begin := time.Now()
		require.ErrorIs(t, p.Do(slowToSpread{ctx}, 0), context.Canceled)
		assert.Equal(t, ms, time.Since(begin))
	})
}
