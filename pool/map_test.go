package pool_test

import (
	"context"
	"io"
	"iter"
	"math"
	"runtime"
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

func count(n int) iter.Seq[int] { return slices.Values(upTo(n)) }

// endless is a source that counts what is read from it.
type endless struct {
	read  atomic.Int64
	ended atomic.Bool
}

func (e *endless) all(yield func(int) bool) {
	defer e.ended.Store(true)
	for i := range math.MaxInt {
		if e.read.Add(1); !yield(i) {
			return
		}
	}
}

// echo turns a handler into a function for Map whose result is its item.
func echo(h handler) func(context.Context, int) (int, error) {
	return func(ctx context.Context, i int) (int, error) { return i, h(ctx, i) }
}

func collect(t *testing.T, results iter.Seq2[int, error]) (got []int, last error) {
	t.Helper()
	for v, err := range results {
		require.NoError(t, last, "nothing follows an error")
		if last = err; err == nil {
			got = append(got, v)
		} else {
			assert.Zero(t, v)
		}
	}
	return got, last
}

// step is how long an item runs, unless it is cancelled, and what it then returns.
type step struct {
	runs time.Duration
	err  error
}

// follow runs items by their steps. Other items, and retries, succeed at once.
func follow(steps []step) handler {
	return func(ctx context.Context, i int) error {
		if i >= len(steps) || sluice.Attempt(ctx) > 1 {
			return nil
		}
		if err := take(steps[i].runs)(ctx, i); err != nil {
			return err
		}
		return steps[i].err
	}
}

func TestMapStreamsInInputOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, yielded := newTimeline(), newTimeline()
		f := started.record(follow([]step{{runs: 2500 * ms}, {}, {runs: 5 * time.Second}, {err: sluice.RetryAfter(time.Minute, nil)}}))
		for i, err := range pool.Map(bg, pool.Config{Workers: 3, Rate: sluice.PerSecond(1)}, count(5), echo(f)) {
			require.NoError(t, err)
			require.NoError(t, yielded.record(succeed)(bg, i))
		}
		assert.Equal(t, "0@0s 1@1s 2@2s 3@3s 3@1m3s 4@1m4s", started.String())
		assert.Equal(t, "0@2.5s 1@2.5s 2@7s 3@1m3s 4@1m4s", yielded.String())
	})
}

func TestMapOfAnyLengthCanBeRunTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for n := range 12 {
			results := pool.Map(bg, pool.Config{Workers: 3, Queue: 1}, count(n), echo(func(ctx context.Context, i int) error {
				return take(time.Duration(i*7%5)*ms)(ctx, i)
			}))
			for range 2 {
				got, err := collect(t, results)
				require.NoError(t, err)
				assert.Equal(t, slices.Collect(count(n)), got)
			}
		}
	})
}

func TestMapBoundsItsReadAhead(t *testing.T) {
	for ahead, cfg := range map[int]pool.Config{2: {Workers: 1, Queue: 1}, 8: {Workers: 3, Queue: 5}} {
		synctest.Test(t, func(t *testing.T) {
			var src endless
			for i, err := range pool.Map(bg, cfg, src.all, echo(follow([]step{{runs: time.Hour}}))) {
				require.NoError(t, err)
				pass(time.Second)
				require.EqualValues(t, i+ahead, src.read.Load())
				if i == 20 {
					break
				}
			}
		})
	}
}

func TestMapDoesNotWaitForASlowSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begin := time.Now()
		slow := func(yield func(int) bool) {
			for i := 0; i < 3 && yield(i); i++ {
				time.Sleep(time.Minute)
			}
		}
		for i, err := range pool.Map(bg, pool.Config{Workers: 2}, slow, echo(take(time.Second))) {
			require.NoError(t, err)
			assert.Equal(t, time.Duration(i)*time.Minute+time.Second, time.Since(begin))
		}
		assert.Equal(t, 3*time.Minute, time.Since(begin))
	})
}

func TestMapFailure(t *testing.T) {
	const s = time.Second
	long := step{runs: time.Hour}
	for name, tc := range map[string]struct {
		steps []step
		good  int
		ends  time.Duration
	}{
		"the first item":                {[]step{{s, errBoom}, long, long, long}, 0, s},
		"only later items are stopped":  {[]step{{runs: 5 * s}, {runs: 3 * s}, {s, errBoom}, long}, 2, 5 * s},
		"the earliest item's error":     {[]step{{runs: s}, {3 * s, errBoom}, long, {s / 2, io.EOF}}, 1, 3 * s},
		"an earlier item is retried":    {[]step{{2 * s, sluice.RetryAfter(s, nil)}, {s, errBoom}, long, long}, 1, 3 * s},
		"a later item's pause is moot":  {[]step{{runs: s}, {2 * s, errBoom}, {s / 2, sluice.RetryAfter(time.Hour, nil)}, long}, 1, 2 * s},
		"a pause that is over MaxPause": {[]step{{runs: 2 * s}, {s, sluice.RetryAfter(2*time.Hour, errBoom)}, long, long}, 1, 2 * s},
	} {
		bubble(t, name, func(t *testing.T) {
			var src endless
			begin := time.Now()
			got, err := collect(t, pool.Map(bg, pool.Config{Workers: 4, Queue: 2}, src.all, echo(follow(tc.steps))))
			require.ErrorIs(t, err, errBoom)
			assert.Equal(t, slices.Collect(count(tc.good)), got)
			assert.Equal(t, tc.ends, time.Since(begin))
			assert.True(t, src.ended.Load())
		})
	}
}

func TestMapStartsNothingAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newTimeline()
		f := log.record(follow([]step{{5 * ms, sluice.RetryAfter(time.Second, nil)}, {10 * ms, errBoom}}))
		got, err := collect(t, pool.Map(bg, pool.Config{Workers: 2}, count(10), echo(f)))
		require.ErrorIs(t, err, errBoom)
		assert.Equal(t, []int{0}, got)
		assert.Equal(t, "0@0s 1@0s 0@1.005s", log.String())
	})
}

func TestMapYieldsWhatCameBeforeAnyOtherEnd(t *testing.T) {
	crashAfterTwo := func(crash func()) iter.Seq[int] {
		return func(yield func(int) bool) {
			if yield(0) && yield(1) {
				crash()
			}
		}
	}
	cfg, slow := pool.Config{Workers: 3}, take(time.Second)
	var panicked *sluice.PanicError
	for name, tc := range map[string]struct {
		in iter.Seq[int]
		f  handler
	}{
		"the source panics": {crashAfterTwo(func() { panic("oops") }), slow},
		"the source exits":  {crashAfterTwo(runtime.Goexit), slow},
		"the function panics": {count(9), func(ctx context.Context, i int) error {
			if i == 2 {
				panic("oops")
			}
			return slow(ctx, i)
		}},
	} {
		bubble(t, name, func(t *testing.T) {
			got, err := collect(t, pool.Map(bg, cfg, tc.in, echo(tc.f)))
			require.ErrorAs(t, err, &panicked)
			assert.Equal(t, []int{0, 1}, got)
		})
	}
	bubble(t, "the Limiter fails", func(t *testing.T) {
		limit := newBucket(t, sluice.PerSecond(10))
		time.AfterFunc(150*ms, limit.Close)
		got, err := collect(t, pool.Map(bg, pool.Config{Workers: 3, Limiter: limit}, count(9), echo(slow)))
		require.ErrorIs(t, err, sluice.ErrClosed)
		assert.Equal(t, []int{0, 1}, got)
	})
	bubble(t, "the context ends", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(bg, 1500*ms)
		defer cancel()
		got, err := collect(t, pool.Map(ctx, pool.Config{Workers: 2}, new(endless).all, echo(slow)))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, []int{0, 1}, got)
	})
}

func TestMapLeftEarlyLeavesNothingRunning(t *testing.T) {
	for name, leave := range map[string]func(){"break": func() {}, "panic": func() { panic("oops") }, "Goexit": runtime.Goexit} {
		bubble(t, name, func(t *testing.T) {
			var src endless
			var running atomic.Int32
			results := pool.Map(bg, pool.Config{Workers: 4, Rate: sluice.PerSecond(10)}, src.all, echo(func(ctx context.Context, i int) error {
				running.Add(1)
				defer running.Add(-1)
				defer time.Sleep(time.Second)
				if i == 0 {
					return nil
				}
				return hang(ctx, i)
			}))
			recovered := make(chan any)
			go func() {
				defer func() { recovered <- recover() }()
				for _, err := range results {
					assert.NoError(t, err)
					leave()
					break
				}
			}()
			assert.Equal(t, name == "panic", <-recovered != nil)
			assert.Zero(t, running.Load())
			assert.True(t, src.ended.Load())
		})
	}
}

func TestMapYieldsTheErrorWhileItsSourceIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(bg, time.Hour)
		defer cancel()
		quiet := func(yield func(int) bool) {
			if yield(0) {
				<-ctx.Done()
			}
		}
		begin := time.Now()
		for _, err := range pool.Map(ctx, pool.Config{Workers: 1}, quiet, echo(follow([]step{{time.Second, errBoom}}))) {
			require.ErrorIs(t, err, errBoom)
			cancel()
		}
		assert.Equal(t, time.Second, time.Since(begin))
	})
}
