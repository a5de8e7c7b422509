package pool_test

import (
	"context"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func TestDrainFinishesWhatWasAccepted(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1, Queue: 1}, log.record(take(time.Second)))
		submit(t, p, 0, 1)
		submitter := block(t, func() error { return p.Submit(bg, 2) })
		drain := block(t, func() error { return p.Drain(bg) })
		require.ErrorIs(t, <-submitter, sluice.ErrClosed)
		require.ErrorIs(t, p.Submit(bg, 3), sluice.ErrClosed)
		require.ErrorIs(t, p.TrySubmit(bg, 3), sluice.ErrClosed)
		assert.Zero(t, log.now())

		require.NoError(t, p.Drain(bg))
		require.NoError(t, <-drain)
		assert.Equal(t, 2*time.Second, log.now())
		assert.Equal(t, "0@0s 1@1s", log.String())
		assert.Nil(t, p.Close())
		assert.NoError(t, p.Drain(bg), "a later Close does not spoil the outcome")
	})
}

func TestWorkGoesOnAfterDrainGivesUp(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		p := k.open(t, pool.Config{Workers: 1}, log.record(take(time.Second)))
		submit(t, p, upTo(5)...)
		ctx, cancel := context.WithTimeout(bg, 1500*ms)
		defer cancel()
		require.ErrorIs(t, p.Drain(ctx), context.DeadlineExceeded)
		assert.Equal(t, 1500*ms, log.now())
		require.ErrorIs(t, p.Submit(bg, 9), sluice.ErrClosed)
		pass(2 * time.Second)
		assert.Equal(t, []int{3, 4}, p.Close())
	})
}

func TestCloseWakesEveryCaller(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 4, Queue: 1, Rate: sluice.PerHour(1)}, func(ctx context.Context, i int) error {
			defer time.Sleep(time.Second)
			return hang(ctx, i)
		})
		submit(t, p, 0, 1)
		var submitters []<-chan error
		for i := range 100 {
			submitters = append(submitters, block(t, func() error { return p.Submit(bg, 2+i) }))
		}
		begin, left := time.Now(), make(chan []int, 2)
		for range 2 {
			go func() { left <- p.Close() }()
		}
		for _, result := range submitters {
			require.ErrorIs(t, <-result, sluice.ErrClosed)
		}
		assert.Zero(t, time.Since(begin), "submitters do not wait for the handlers")
		synctest.Wait()
		assert.Empty(t, left, "both Closes wait for the handlers")
		assert.ElementsMatch(t, [][]int{{0, 1}, nil}, [][]int{<-left, <-left})
		assert.Nil(t, p.Close())
		assert.ErrorIs(t, p.Submit(bg, 0), sluice.ErrClosed)
	})
}

func TestCloseEndsADrainOnceTheHandlersReturn(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p, begin := k.open(t, pool.Config{Workers: 1}, func(ctx context.Context, _ int) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			return nil
		}), time.Now()
		submit(t, p, 0, 1)
		drain := block(t, func() error { return p.Drain(bg) })
		go func() { assert.Equal(t, []int{1}, p.Close(), "a handler that returned nil is done") }()
		require.ErrorIs(t, <-drain, sluice.ErrClosed)
		assert.Equal(t, time.Second, time.Since(begin))
		synctest.Wait()
	})
}

func TestCloseReturnsAllThatIsStillToDoInOrder(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 4}, func(ctx context.Context, i int) error {
			time.Sleep(time.Duration(4-i) * time.Second)
			return []error{ctx.Err(), errBoom, nil, sluice.RetryAfter(time.Minute, nil)}[i]
		})
		submit(t, p, upTo(6)...)
		require.ErrorIs(t, p.Drain(bg), errBoom)
		assert.Equal(t, []int{0, 1, 3, 4, 5}, p.Close())
	})
}

func TestFirstErrorStopsThePool(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		log := newTimeline()
		var returned atomic.Bool
		p := k.open(t, pool.Config{Workers: 2, Queue: 1}, log.record(func(ctx context.Context, i int) error {
			if i == 1 {
				time.Sleep(time.Second)
				return errBoom
			}
			<-ctx.Done()
			time.Sleep(time.Second)
			returned.Store(true)
			return io.EOF
		}))
		submit(t, p, 0, 1, 2)
		for _, err := range []error{p.Submit(bg, 3), p.Submit(bg, 4), p.TrySubmit(bg, 5)} {
			require.ErrorIs(t, err, sluice.ErrClosed)
			require.ErrorIs(t, err, errBoom)
		}
		assert.Equal(t, time.Second, log.now())
		assert.Same(t, errBoom, p.Drain(bg))
		assert.True(t, returned.Load(), "Drain joins the handlers")
		assert.Equal(t, "0@0s 1@0s", log.String())
		assert.Equal(t, []int{0, 1, 2}, p.Close())
		assert.Same(t, errBoom, p.Drain(bg))
	})
}

func TestPanicBecomesAnError(t *testing.T) {
	for name, tc := range map[string]struct {
		crash func()
		value any
		text  string
	}{
		"string": {func() { panic("oops") }, "oops", "panic: oops"},
		"error":  {func() { panic(errBoom) }, errBoom, "panic: boom"},
		"Goexit": {runtime.Goexit, nil, "Goexit"},
	} {
		for _, culprit := range []string{"handler", "Limiter"} {
			t.Run(name+" in the "+culprit, func(t *testing.T) {
				both(t, func(t *testing.T, k kind) {
					calls := 0
					second := func(context.Context) error {
						if time.Sleep(ms); calls == 1 {
							tc.crash()
						}
						calls++
						return nil
					}
					cfg, h := pool.Config{Workers: 1}, func(ctx context.Context, _ int) error { return second(ctx) }
					if culprit == "Limiter" {
						cfg.Limiter, h = limiterFunc(second), succeed
					}
					p := k.open(t, cfg, h)
					submit(t, p, upTo(4)...)
					var got *sluice.PanicError
					require.ErrorAs(t, p.Drain(bg), &got)
					assert.Equal(t, tc.value, got.Value)
					assert.Contains(t, string(got.Stack), "TestPanicBecomesAnError")
					require.ErrorContains(t, got, tc.text)
					if cause, ok := tc.value.(error); ok {
						require.ErrorIs(t, got, cause)
					}
					assert.Equal(t, []int{1, 2, 3}, p.Close())
				})
			})
		}
	}
}

func TestLimiterErrorStopsThePool(t *testing.T) {
	for _, want := range []error{errBoom, context.Canceled, sluice.ErrClosed} {
		t.Run(want.Error(), func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				answers := []error{nil, want}
				p := k.open(t, pool.Config{Workers: 2, Limiter: limiterFunc(func(context.Context) (err error) {
					time.Sleep(time.Second)
					err, answers = answers[0], answers[1:]
					return err
				})}, hang)
				submit(t, p, 0, 1, 2)
				require.ErrorIs(t, p.Drain(bg), want)
				assert.Equal(t, []int{0, 1, 2}, p.Close())
			})
		})
	}
}

func TestEndOfContextStopsThePool(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		ctx, cancel := context.WithTimeoutCause(bg, time.Minute, errBoom)
		defer cancel()
		p, begin := k.openUnder(ctx, t, pool.Config{Workers: 2, Queue: 1, Rate: sluice.PerHour(1)}, hang), time.Now()
		submit(t, p, 0, 1)
		require.ErrorIs(t, p.Submit(bg, 2), sluice.ErrClosed)
		err := p.Drain(bg)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errBoom)
		assert.Equal(t, time.Minute, time.Since(begin))
		assert.Equal(t, []int{0, 1}, p.Close())
	})
}

// A bubble fails if a goroutine outlives it, and nothing here calls Close.
func TestPoolThatHasStoppedNeedsNoClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := pool.Config{Workers: 2, Rate: sluice.PerSecond(1)}
		drained, err := pool.New(bg, cfg, succeed)
		require.NoError(t, err)
		submit(t, drained, 0, 1)
		require.NoError(t, drained.Drain(bg))

		ctx, cancel := context.WithCancel(bg)
		cancelled, err := pool.New(ctx, cfg, hang)
		require.NoError(t, err)
		submit(t, cancelled, 0, 1)
		cancel()
		assert.ErrorIs(t, cancelled.Submit(bg, 2), sluice.ErrClosed, "at once")
	})
}
