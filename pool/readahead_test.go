package pool_test

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// streams runs a handler through Each, and through Map, whose results it discards.
var streams = map[string]func(context.Context, pool.Config, iter.Seq[int], handler) error{
	"Each": pool.Each[int],
	"Map": func(ctx context.Context, cfg pool.Config, in iter.Seq[int], h handler) (last error) {
		for _, last = range pool.Map(ctx, cfg, in, echo(h)) {
			continue
		}
		return last
	},
}

// until is a source that ends once d has passed.
func until(d time.Duration) iter.Seq[int] {
	end := time.Now().Add(d)
	return func(yield func(int) bool) {
		for i := 0; time.Now().Before(end) && yield(i); i++ {
			continue
		}
	}
}

func TestEndingTheSourceIsAGentleStop(t *testing.T) {
	for stream, run := range streams {
		for name, tc := range map[string]struct {
			config func(*testing.T) pool.Config
			work   time.Duration
		}{
			"a Rate":       {func(*testing.T) pool.Config { return pool.Config{Workers: 8, Rate: sluice.PerSecond(5)} }, 100 * ms},
			"with a Burst": {func(*testing.T) pool.Config { return pool.Config{Workers: 8, Rate: sluice.PerSecond(5), Burst: 500} }, ms},
			"a Quota":      {func(t *testing.T) pool.Config { return pool.Config{Workers: 8, Limiter: newQuota(t, "5/s burst 500")} }, ms},
			"slow workers": {func(*testing.T) pool.Config { return pool.Config{Workers: 4} }, 800 * ms},
		} {
			for _, ends := range []time.Duration{time.Second, time.Minute} {
				bubble(t, stream+"/"+name+"/"+ends.String(), func(t *testing.T) {
					begin := time.Now()
					require.NoError(t, run(bg, tc.config(t), until(ends), take(tc.work)))
					assert.LessOrEqual(t, time.Since(begin)-ends, 3*time.Second)
				})
			}
		}
	}
}

func TestReadingAheadCoversASourceThatFetchesPages(t *testing.T) {
	paged := func(yield func(int) bool) {
		for i := 0; i < 3000 && yield(i); i++ {
			if i%100 == 99 {
				time.Sleep(500 * ms)
			}
		}
	}
	for stream, run := range streams {
		bubble(t, stream, func(t *testing.T) {
			begin := time.Now()
			require.NoError(t, run(bg, pool.Config{Workers: 8, Rate: sluice.PerSecond(50)}, paged, take(100*ms)))
			assert.Less(t, time.Since(begin), 62*time.Second)
		})
	}
}

func TestItemsThatWaitForAnotherTryHoldUpNoReading(t *testing.T) {
	for stream, run := range streams {
		bubble(t, stream, func(t *testing.T) {
			begin := time.Now()
			require.NoError(t, run(bg, pool.Config{Workers: 2, Rate: sluice.PerSecond(10)}, count(300), backOffOnce(time.Minute, anyItem)))
			assert.Less(t, time.Since(begin), 30*time.Second+75*time.Second)
		})
	}
}

func TestStalledLoopStopsMap(t *testing.T) {
	for _, work := range []time.Duration{0, time.Second} {
		for _, stallsAt := range []int{0, 5} {
			synctest.Test(t, func(t *testing.T) {
				var src endless
				for i, err := range pool.Map(bg, pool.Config{Workers: 8}, src.all, echo(take(work))) {
					require.NoError(t, err)
					if i == stallsAt {
						pass(time.Hour)
						assert.LessOrEqual(t, src.read.Load(), int64(4*8))
						break
					}
				}
			})
		}
	}
}

func TestSlowLoopKeepsMapClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var src endless
		for i, err := range pool.Map(bg, pool.Config{Workers: 8}, src.all, echo(take(ms))) {
			require.NoError(t, err)
			pass(100 * ms)
			require.LessOrEqual(t, src.read.Load()-int64(i), int64(8+12))
			if i == 300 {
				break
			}
		}
	})
}

func TestMapGoesOnBehindASlowItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var src endless
		for _, err := range pool.Map(bg, pool.Config{Workers: 2}, src.all, echo(follow([]step{{runs: time.Hour}}))) {
			require.NoError(t, err)
			assert.EqualValues(t, 2+1024, src.read.Load())
			break
		}
	})
}

// receiving is a source that reads c until ctx ends.
func receiving(ctx context.Context, c <-chan int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for {
			select {
			case i := <-c:
				if !yield(i) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func TestCancelledStreamLosesNothingThatItRead(t *testing.T) {
	h := func(ctx context.Context, i int) error {
		switch time.Sleep(time.Duration(i%7) * ms); {
		case ctx.Err() != nil:
			return ctx.Err()
		case i%10 == 3:
			return errBoom
		case i%10 == 4:
			return backOffOnce(100*ms, anyItem)(ctx, i)
		}
		return nil
	}
	for _, queue := range []int{0, 1, 1024} {
		for name, run := range map[string]func(context.Context, pool.Config, iter.Seq[int], tally) error{
			"Each": func(ctx context.Context, cfg pool.Config, in iter.Seq[int], fates tally) error {
				cfg.OnError = func(e *sluice.ItemError) error { return fates.add(ctx, e.Item.(int)) }
				return pool.Each(ctx, cfg, in, func(ctx context.Context, i int) error {
					if err := h(ctx, i); err != nil {
						return err
					}
					return fates.add(ctx, i)
				})
			},
			"Map": func(ctx context.Context, cfg pool.Config, in iter.Seq[int], fates tally) error {
				cfg.OnError = func(*sluice.ItemError) error { return nil }
				next := 0
				for _, err := range pool.Map(ctx, cfg, in, echo(h)) {
					if _, accepted := err.(*sluice.ItemError); err != nil && !accepted { //nolint:errorlint // as it is yielded
						return err
					}
					fates[next].Add(1)
					next++
				}
				return nil
			},
		} {
			bubble(t, name, func(t *testing.T) {
				fates, c := make(tally, 3000), make(chan int, 3000)
				for i := range fates {
					c <- i
				}
				ctx, cancel := context.WithTimeout(bg, time.Second)
				defer cancel()
				err := run(ctx, pool.Config{Workers: 4, Queue: queue}, receiving(ctx, c), fates)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				left := pool.Unfinished[int](err)
				require.NotEmpty(t, left)
				assert.True(t, slices.IsSorted(left))
				for _, i := range left {
					fates[i].Add(1)
				}
				fates[:len(fates)-len(c)].requireAll(t, 1)
			})
		}
	}
}

func TestUnfinishedHasTheItemThatFailed(t *testing.T) {
	for stream, want := range map[string][]int{"Each": {1, 3}, "Map": {1, 2, 3}} {
		bubble(t, stream, func(t *testing.T) {
			err := streams[stream](bg, pool.Config{Workers: 4}, count(4), follow([]step{{}, {time.Second, errBoom}, {}, {runs: time.Hour}}))
			require.EqualError(t, err, "boom")
			assert.Equal(t, want, pool.Unfinished[int](err))
			assert.Nil(t, pool.Unfinished[string](err))
		})
	}
	assert.Nil(t, pool.Unfinished[int](nil))
	assert.Nil(t, pool.Unfinished[int](errBoom))
}

// On the real clock a source that is not blocked may still take a while over its next item.
func TestItemThatTheSourceWasReadingIsUnfinished(t *testing.T) {
	for stream, run := range streams {
		t.Run(stream, func(t *testing.T) {
			ctx, cancel := context.WithCancel(bg)
			defer cancel()
			var yielded atomic.Bool
			begin := time.Now()
			err := run(ctx, pool.Config{Workers: 1}, func(yield func(int) bool) {
				cancel()
				time.Sleep(5 * ms)
				yielded.Store(true)
				yield(7)
			}, succeed)
			require.ErrorIs(t, err, context.Canceled)
			if time.Since(begin) < 100*ms { // a machine that stalls for longer makes it look blocked
				assert.True(t, yielded.Load())
				assert.Equal(t, []int{7}, pool.Unfinished[int](err))
			}
		})
	}
}
