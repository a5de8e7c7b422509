package pool_test

import (
	"context"
	"io"
	"iter"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/growth"
	"github.com/sluice/sluice/pool"
)

// quiet yields one item, and then blocks until the test ends.
func quiet(t *testing.T) iter.Seq[int] {
	end := make(chan struct{})
	t.Cleanup(func() { close(end) })
	return func(yield func(int) bool) {
		if yield(0) {
			<-end
			assert.False(t, yield(1))
		}
	}
}

func TestBlockedSourceHoldsUpNoReturn(t *testing.T) {
	cfg, fails, passes := pool.Config{Workers: 2}, follow([]step{{time.Second, errBoom}}), take(time.Second)
	for name, run := range map[string]func(*testing.T, context.Context){
		"Each fails": func(t *testing.T, _ context.Context) { assert.ErrorIs(t, pool.Each(bg, cfg, quiet(t), fails), errBoom) },
		"Each times out": func(t *testing.T, ctx context.Context) {
			assert.ErrorIs(t, pool.Each(ctx, cfg, quiet(t), succeed), context.DeadlineExceeded)
		},
		"Map fails": func(t *testing.T, _ context.Context) {
			_, err := collect(t, pool.Map(bg, cfg, quiet(t), echo(fails)))
			assert.ErrorIs(t, err, errBoom)
		},
		"Map times out": func(t *testing.T, ctx context.Context) {
			_, err := collect(t, pool.Map(ctx, cfg, quiet(t), echo(succeed)))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		},
		"Map's loop breaks": func(t *testing.T, _ context.Context) {
			for _, err := range pool.Map(bg, cfg, quiet(t), echo(passes)) {
				require.NoError(t, err)
				break
			}
		},
		"Map's loop panics": func(t *testing.T, _ context.Context) {
			assert.Panics(t, func() {
				for _, err := range pool.Map(bg, cfg, quiet(t), echo(passes)) {
					require.NoError(t, err)
					panic("oops")
				}
			})
		},
	} {
		bubble(t, name, func(t *testing.T) {
			begin := time.Now()
			ctx, cancel := context.WithTimeout(bg, time.Second)
			defer cancel()
			run(t, ctx)
			assert.Equal(t, time.Second, time.Since(begin))
		})
	}
}

func TestMapYieldsAcceptedFailuresInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := pool.Config{Workers: 2, Queue: 1, OnError: func(e *sluice.ItemError) error {
			if e.Item == 7 {
				return io.EOF
			}
			return nil
		}}
		var got []any
		for v, err := range pool.Map(bg, cfg, count(20), echo(func(_ context.Context, i int) error {
			if time.Sleep(time.Duration(9-i) * ms); i%3 == 1 {
				return errBoom
			}
			return nil
		})) {
			if err == nil {
				got = append(got, v)
			} else {
				got = append(got, err)
			}
		}
		failed := func(i int) error { return &sluice.ItemError{Item: i, Attempts: 1, Err: errBoom} }
		require.Len(t, got, 8)
		assert.Equal(t, []any{0, failed(1), 2, 3, failed(4), 5, 6}, got[:7])
		assert.ErrorIs(t, got[7].(error), io.EOF)
	})
}

func TestMapItemsThatFailLastFirstCostAlike(t *testing.T) {
	growth.AssertLinear(t, 500, func(t *testing.T, n int) {
		got, err := collect(t, pool.Map(bg, pool.Config{Workers: n}, count(n), echo(func(_ context.Context, i int) error {
			time.Sleep(time.Duration(n - i))
			return errBoom
		})))
		require.ErrorIs(t, err, errBoom)
		assert.Empty(t, got)
	})
}

func TestSourceThatEndsWithTheContextIsNoSuccess(t *testing.T) {
	cfg := pool.Config{Workers: 2}
	for name, run := range map[string]func(*testing.T, context.Context, iter.Seq[int]) error{
		"Each": func(_ *testing.T, ctx context.Context, in iter.Seq[int]) error {
			return pool.Each(ctx, cfg, in, succeed)
		},
		"Map": func(t *testing.T, ctx context.Context, in iter.Seq[int]) error {
			_, err := collect(t, pool.Map(ctx, cfg, in, echo(succeed)))
			return err
		},
	} {
		bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(bg)
			time.AfterFunc(time.Second, cancel)
			assert.ErrorIs(t, run(t, slowToSpread{ctx}, func(yield func(int) bool) {
				if yield(0) {
					<-ctx.Done()
				}
			}), context.Canceled)
		})
	}
}

// Here each turn of the scheduler takes 40 ms or more. The bound only tells a few turns from a thousand.
func TestBlockedSourceHoldsUpNoReturnInABusyProcess(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	busy, rest := context.WithTimeout(bg, 20*time.Second)
	var hogs sync.WaitGroup
	defer hogs.Wait()
	defer rest()
	for range 4 {
		hogs.Go(func() {
			for busy.Err() == nil {
				continue
			}
		})
	}
	require.ErrorIs(t, pool.Each(bg, pool.Config{Workers: 1}, quiet(t), follow([]step{{ms, errBoom}})), errBoom)
	assert.NoError(t, busy.Err())
}
