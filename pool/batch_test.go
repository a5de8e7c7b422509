package pool_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

// batches records the calls of a batch handler, as items@time.
type batches[T any] struct {
	*pool.Pool[T]
	mu    sync.Mutex
	calls []string
}

func (b *batches[T]) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Join(b.calls, " ")
}

func (b *batches[T]) submit(t *testing.T, items ...T) {
	t.Helper()
	for _, item := range items {
		require.NoError(t, b.Submit(bg, item))
		synctest.Wait()
	}
}

// openBatched returns a batched pool whose handler, which may be nil, is recorded.
func openBatched[T any](t *testing.T, cfg pool.Config, size pool.Batch, h func(context.Context, []T) error) *batches[T] {
	t.Helper()
	b, begin := new(batches[T]), time.Now()
	var err error
	b.Pool, err = pool.NewBatched(bg, cfg, size, func(ctx context.Context, items []T) error {
		b.mu.Lock()
		b.calls = append(b.calls, fmt.Sprintf("%v@%v", items, time.Since(begin)))
		b.mu.Unlock()
		if h == nil {
			return nil
		}
		return h(ctx, items)
	})
	require.NoError(t, err)
	t.Cleanup(func() { b.Close() })
	return b
}

// firstCall is a handler whose first call returns err.
func firstCall(err error) func(context.Context, []int) error {
	return func(context.Context, []int) error {
		defer func() { err = nil }()
		return err
	}
}

// oncePerSecond has the ways to let one batch start each second.
var oncePerSecond = map[string]func(*testing.T) pool.Config{
	"Rate": func(*testing.T) pool.Config { return pool.Config{Workers: 4, Rate: sluice.PerSecond(1)} },
	"Limiter": func(t *testing.T) pool.Config {
		return pool.Config{Workers: 4, Limiter: newBucket(t, sluice.PerSecond(1))}
	},
	"Quota": func(t *testing.T) pool.Config { return pool.Config{Workers: 4, Limiter: newQuota(t, "1/s burst 1")} },
}

func TestBatchIsFilledWhenItsTokenComes(t *testing.T) {
	for name, config := range oncePerSecond {
		bubble(t, name, func(t *testing.T) {
			b := openBatched[int](t, config(t), pool.Batch{Size: 3}, nil)
			b.submit(t, 0, 1)
			pass(900 * ms)
			b.submit(t, 2, 3, 4)
			pass(5 * time.Second)
			b.submit(t, 5)
			assert.Equal(t, "[0]@0s [1 2 3]@1s [4]@2s [5]@5.9s", b.String())
			assert.Equal(t, sluice.Stats{Admitted: 6, Completed: 6, Waited: 2300 * ms}, b.Stats())
		})
	}
}

func TestLinger(t *testing.T) {
	for name, tc := range map[string]struct {
		queue, items int
		drain        bool
		want         string
	}{
		"counts from the oldest item": {0, 2, false, "[0 1]@1m0s"},
		"ends with a full batch":      {0, 5, false, "[0 1 2 3]@3s [4]@1m4s"},
		"ends with a full queue":      {3, 3, false, "[0 1 2]@2s"},
		"ends with Drain":             {0, 2, true, "[0 1]@2s"},
	} {
		bubble(t, name, func(t *testing.T) {
			b := openBatched[int](t, pool.Config{Workers: 2, Queue: tc.queue}, pool.Batch{Size: 4, Linger: time.Minute}, nil)
			for i := range tc.items {
				b.submit(t, i)
				pass(time.Second)
			}
			if tc.drain {
				require.NoError(t, b.Drain(bg))
			}
			pass(time.Hour)
			assert.Equal(t, tc.want, b.String())
		})
	}
}

func TestOutcomesOfABatch(t *testing.T) {
	backoff, minute, unnamed := sluice.Backoff(1500*ms, errBoom), sluice.RetryAfter(time.Minute, errBoom), sluice.RetryAfter(0, errBoom)
	const next = " [3]@1s"
	for name, tc := range map[string]struct {
		err    error
		then   string // the calls after the first
		failed []any
	}{
		"no entries":             {pool.Errors{}, next, nil},
		"entries that are nil":   {make(pool.Errors, 3), next, nil},
		"one of each":            {pool.Errors{backoff, nil, errBoom}, next + " [0]@2s", []any{2}},
		"wrapped":                {fmt.Errorf("bulk: %w", pool.Errors{nil, errBoom, nil}), next, []any{1}},
		"any other error":        {errBoom, next, []any{0, 1, 2}},
		"joined with another":    {errors.Join(make(pool.Errors, 3), errBoom), next, []any{0, 1, 2}},
		"inside a Backoff":       {sluice.Backoff(1500*ms, make(pool.Errors, 3)), next + " [0 1 2]@2s", nil},
		"a refusal":              {minute, " [0 1 2]@1m0s [3]@1m1s", nil},
		"the longest of several": {pool.Errors{unnamed, minute, errBoom}, " [0 1 3]@1m0s", []any{2}},
		"a refusal of a part":    {pool.Errors{nil, minute, nil}, " [1 3]@1m0s", nil},
		"which names no time":    {pool.Errors{nil, unnamed, nil}, " [1 3]@1s", nil},
	} {
		for limit, config := range oncePerSecond {
			bubble(t, name+"/"+limit, func(t *testing.T) {
				var failed []any
				cfg := config(t)
				cfg.OnError = func(e *sluice.ItemError) error {
					failed = append(failed, e.Item)
					assert.ErrorIs(t, e, errBoom)
					return nil
				}
				b := openBatched(t, cfg, pool.Batch{Size: 3, Linger: ms}, firstCall(tc.err))
				b.submit(t, 0, 1, 2, 3)
				require.NoError(t, b.Drain(bg))
				assert.Equal(t, "[0 1 2]@0s"+tc.then, b.String())
				assert.Equal(t, tc.failed, failed)
				assert.EqualValues(t, 4-len(failed), b.Stats().Completed)
			})
		}
	}
}

func TestBatchThatFailsAsAWholeLosesNoItem(t *testing.T) {
	for name, tc := range map[string]struct {
		fail func() error
		text string
	}{
		"too few entries":  {func() error { return pool.Errors{nil} }, "invalid Errors: it has 1 entries, for 3 items"},
		"too many entries": {func() error { return make(pool.Errors, 4) }, "invalid Errors"},
		"a panic":          {func() error { panic("oops") }, "oops"},
		"Goexit":           {func() error { runtime.Goexit(); return nil }, "Goexit"},
	} {
		bubble(t, name, func(t *testing.T) {
			b := openBatched(t, pool.Config{Workers: 1}, pool.Batch{Size: 3, Linger: ms}, func(_ context.Context, items []int) error {
				clear(items) // the slice is the handler's to change
				time.Sleep(ms)
				return tc.fail()
			})
			b.submit(t, 1, 2, 3, 4, 5)
			require.ErrorContains(t, b.Drain(bg), tc.text)
			assert.Equal(t, []int{1, 2, 3, 4, 5}, b.Close())
		})
	}
}

func TestPartlyRefusedBatchesDoNotGrowAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begin := time.Now()
		b := openBatched(t, pool.Config{Workers: 1, Rate: sluice.PerSecond(10)}, pool.Batch{Size: 2, Linger: ms}, func(_ context.Context, items []int) error {
			if len(items) == 1 {
				return nil
			}
			return pool.Errors{nil, sluice.RetryAfter(0, nil)}
		})
		b.submit(t, upTo(50)...)
		require.NoError(t, b.Drain(bg))
		assert.Equal(t, 49*100*ms, time.Since(begin))
	})
}

func TestBatchUnderAQuota(t *testing.T) {
	for name, tc := range map[string]struct {
		limits string
		items  []tokens
		want   string
		failed int
	}{
		"is one call, and costs its sum":    {"1/s burst 1, 10 tokens/s burst 100", []tokens{100, 10, 20, 30, 1}, "[100]@0s [10 20 30]@6s [1]@7s", 0},
		"is no larger than the Quota holds": {"10 tokens/s burst 100", []tokens{100, 60, 40, 1}, "[100]@0s [60 40]@10s [1]@10.1s", 0},
		"leaves out an item that is bad":    {"10 tokens/s burst 100", []tokens{100, 10, 101, -1, 20}, "[100]@0s [10]@1s [20]@3s", 2},
	} {
		bubble(t, name, func(t *testing.T) {
			cfg := pool.Config{Workers: 4, Limiter: newQuota(t, tc.limits), OnError: func(*sluice.ItemError) error { return nil }}
			b := openBatched[tokens](t, cfg, pool.Batch{Size: 3}, nil)
			b.submit(t, tc.items...)
			require.NoError(t, b.Drain(bg))
			assert.Equal(t, tc.want, b.String())
			assert.EqualValues(t, tc.failed, b.Stats().Failed)
		})
	}
}

func TestBatchThatItsQuotaDropsEndsEachItemOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, err := quota.New(quota.Config{Limits: quota.MustParse("1/h burst 1"), MaxWait: time.Second})
		require.NoError(t, err)
		defer q.Close()
		require.NoError(t, q.Wait(bg))
		b := openBatched[int](t, pool.Config{Workers: 1, Limiter: q}, pool.Batch{Size: 3, Linger: time.Minute}, nil)
		b.submit(t, 0) // its failure stops the pool, in the middle of the batch
		result := block(t, func() error { return b.Do(bg, 1) })
		b.submit(t, 2)
		require.ErrorIs(t, <-result, sluice.ErrDropped)
		require.ErrorIs(t, b.Drain(bg), sluice.ErrDropped)
		assert.Equal(t, []int{0, 2}, b.Close())
		s := b.Stats()
		assert.Equal(t, sluice.Stats{Admitted: 3, Failed: 3, Waited: s.Waited}, s)
	})
}

func TestSteadyTrickleDoesNotKeepABatchGrowing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBatched[tokens](t, pool.Config{Workers: 1, Limiter: newQuota(t, "1 tokens/s burst 1000")}, pool.Batch{Size: 1000}, nil)
		b.submit(t, 1000)
		for range 10 {
			b.submit(t, 1)
			pass(900 * ms)
		}
		assert.Greater(t, b.Stats().Completed, uint64(4))
	})
}

func TestCallersOfDoShareACall(t *testing.T) {
	type name struct{}
	synctest.Test(t, func(t *testing.T) {
		b := openBatched(t, pool.Config{Workers: 1}, pool.Batch{Size: 9, Linger: time.Second}, func(ctx context.Context, _ []int) error {
			assert.Nil(t, ctx.Value(name{}), "a caller's context reached the handler")
			time.Sleep(time.Second)
			return pool.Errors{ctx.Err(), nil, errBoom}
		})
		do := func(i int, patience time.Duration) <-chan error {
			return block(t, func() error {
				ctx, cancel := context.WithTimeout(context.WithValue(bg, name{}, i), patience)
				defer cancel()
				return b.Do(ctx, i)
			})
		}
		leavesDuringTheCall, leavesBefore := do(0, 1500*ms), do(1, time.Second)
		b.submit(t, 2)
		fails := do(3, time.Hour)
		require.ErrorIs(t, <-leavesBefore, context.DeadlineExceeded)
		require.NoError(t, <-leavesDuringTheCall)
		assert.Same(t, errBoom, <-fails)
		assert.Equal(t, "[0 2 3]@1s", b.String())
		assert.NoError(t, b.Drain(bg))
	})
}

func TestUnsetQueueHoldsTwoBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := openBatched[int](t, pool.Config{Workers: 1, Rate: sluice.PerHour(1)}, pool.Batch{Size: 5000}, nil)
		b.submit(t, -1)
		for i := range 10_000 {
			require.NoError(t, b.TrySubmit(bg, i))
		}
		require.ErrorIs(t, b.TrySubmit(bg, 0), sluice.ErrFull)
		assert.Equal(t, upTo(10_000), b.Close())
	})
}

func TestBadBatchSettings(t *testing.T) {
	for field, b := range map[string]pool.Batch{"Batch.Size": {}, "Batch.Linger": {Size: 1, Linger: -1}} {
		_, err := pool.NewBatched(bg, pool.Config{Workers: 1}, b, firstCall(nil))
		assertInvalid(t, err, field)
	}
	_, err := pool.NewBatched[int](bg, pool.Config{Workers: 1}, pool.Batch{Size: 1}, nil)
	assertInvalid(t, err, "handler")
}

// bulkRow costs one row.
type bulkRow int

var oneRow = quota.Cost{"rows": 1}

func (bulkRow) Cost() quota.Cost { return oneRow }

func TestBackfillWithPartialFailuresTakesItsIdealTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rows = 200_000
		q, err := quota.New(quota.Config{Limits: quota.MustParse("10/s, 50000 rows/min")})
		require.NoError(t, err)
		defer q.Close()
		var mu sync.Mutex
		tries, sent, begin := make([]int, rows), 0, time.Now()
		p, err := pool.NewBatched(bg, pool.Config{Workers: 8, Limiter: q}, pool.Batch{Size: 100}, func(_ context.Context, batch []bulkRow) error {
			time.Sleep(200 * ms)
			mu.Lock()
			defer mu.Unlock()
			sent += len(batch)
			errs := make(pool.Errors, len(batch))
			for i, row := range batch {
				tries[row]++
				if row%50 == 0 && tries[row] == 1 {
					errs[i] = sluice.Backoff(time.Second, errBoom)
				}
			}
			return errs
		})
		require.NoError(t, err)
		for i := range rows {
			require.NoError(t, p.Submit(bg, bulkRow(i)))
		}
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, 1, slices.Min(tries))
		assert.Equal(t, rows+rows/50, sent)
		// Each minute admits 50,000 rows, and those beyond the last whole minute go at 1,000 a second.
		ideal := time.Duration(sent/50_000)*time.Minute + time.Duration(sent%50_000)*ms
		assert.LessOrEqual(t, time.Since(begin), ideal*105/100)
	})
}

// Items come from Submit and Do and meet every outcome, until the pool is drained, shut down or closed.
func TestBatchesKeepTheirBoundsAndLoseNothing(t *testing.T) {
	for seed := range uint64(60) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			size := pool.Batch{Size: 1 + random.IntN(6), Linger: time.Duration(random.IntN(3)) * tick}
			cfg := pool.Config{Workers: 1 + random.IntN(3), Queue: 1 + random.IntN(12), Attempts: 3}
			limit := bucket{burst: 1}
			switch seed % 3 {
			case 1:
				limit.interval, cfg.Rate = tick, sluice.Every(tick)
			case 2:
				limit.interval, cfg.Limiter = tick, newQuota(t, "10/s burst 1")
			}
			var mu sync.Mutex
			fates, tries, running, begin := make(tally, 150), make([]int, 150), 0, time.Now()
			cfg.OnError = func(e *sluice.ItemError) error {
				assert.Equal(t, tries[e.Item.(int)], e.Attempts)
				return fates.add(bg, e.Item.(int))
			}
			fromDo := func(i int) bool { return i%5 == 0 }
			b := openBatched(t, cfg, size, func(ctx context.Context, items []int) error {
				mu.Lock()
				defer mu.Unlock()
				running++
				assert.LessOrEqual(t, running, cfg.Workers)
				assert.LessOrEqual(t, len(items), size.Size)
				assert.True(t, limit.hasToken(time.Since(begin)))
				limit.spend(time.Since(begin))
				errs, mostTries := make(pool.Errors, len(items)), 0
				for i, item := range items {
					tries[item]++
					mostTries = max(mostTries, tries[item])
					outcomes := []error{errBoom, sluice.Backoff(tick, errBoom), sluice.RetryAfter(0, nil), sluice.RetryAfter(tick, nil)}
					if dice := (item*7 + tries[item] + int(seed)) % 13; dice < len(outcomes) {
						errs[i] = outcomes[dice]
					} else if !fromDo(item) {
						fates[item].Add(1)
					}
				}
				assert.Equal(t, mostTries, sluice.Attempt(ctx))
				assert.LessOrEqual(t, mostTries, cfg.Attempts)
				mu.Unlock()
				time.Sleep(time.Duration(items[0]%3) * tick)
				mu.Lock()
				running--
				return errs
			})
			var callers sync.WaitGroup
			for i := range fates {
				if patience := time.Duration(1+random.IntN(20)) * tick; fromDo(i) {
					callers.Go(func() {
						ctx, cancel := context.WithTimeout(bg, patience)
						defer cancel()
						_ = b.Do(ctx, i) // whatever it says, that is the item's end
						fates[i].Add(1)
					})
				} else {
					require.NoError(t, b.Submit(bg, i))
				}
				pass(time.Duration(random.IntN(2)) * tick / 2)
				s := b.Stats()
				require.EqualValues(t, s.Admitted-s.Completed-s.Failed-s.Dropped, s.Waiting+s.Running)
			}
			switch random.IntN(3) {
			case 0:
				require.NoError(t, b.Drain(bg))
			case 1:
				require.NoError(t, b.Shutdown(bg))
			}
			left := b.Close()
			assert.True(t, slices.IsSorted(left))
			for _, i := range left {
				fates[i].Add(1)
			}
			callers.Wait()
			fates.requireAll(t, 1)
		})
	}
}
