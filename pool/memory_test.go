package pool_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// liveGoroutines first finishes any collection: while one frees the stacks of goroutines that
// have ended, NumGoroutine counts them too.
func liveGoroutines() int {
	runtime.GC()
	return runtime.NumGoroutine()
}

func TestWorkersStartOnDemand(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		before := liveGoroutines()
		p := k.open(t, pool.Config{Workers: 10_000, Rate: sluice.PerSecond(10)}, take(250*ms))
		submit(t, p, upTo(100)...)
		pass(5 * time.Second)
		assert.Less(t, liveGoroutines()-before, 10)
	})
}

func TestLoweringWorkersEndsGoroutines(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		before := liveGoroutines()
		p := k.open(t, pool.Config{Workers: 100}, take(time.Second))
		submit(t, p, upTo(100)...)
		pass(time.Minute)
		require.NoError(t, p.SetWorkers(1))
		synctest.Wait()
		assert.Less(t, liveGoroutines()-before, 10)
	})
}

func TestManyKeysCostNoGoroutinesAndAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, workers = 100_000, 4
		heap, goroutines := liveHeap(), liveGoroutines()
		k := openKeyed(t, pool.Config{Workers: workers, Queue: 2 * keys}, pool.PerKey{Rate: sluice.PerMinute(1)}, succeed)
		for i := range 2 * keys {
			require.NoError(t, k.Submit(bg, strconv.Itoa(i/2), i))
		}
		synctest.Wait()
		require.Equal(t, keys, k.Stats().Waiting)
		assert.Less(t, liveGoroutines()-goroutines, workers+5)
		held := liveHeap() - heap

		pass(2*time.Minute + time.Second)
		require.EqualValues(t, 2*keys, k.Stats().Completed)
		assert.Less(t, liveHeap()-heap, held/50)
	})
}

func TestKeysThatNeverHadWorkAreForgotten(t *testing.T) {
	for name, touch := range map[string]func(*pool.Keyed[int], string){
		"refused": func(k *pool.Keyed[int], key string) { _ = k.TrySubmit(bg, key, 0) },
		"paused":  func(k *pool.Keyed[int], key string) { k.Pause(key, time.Second) },
		"overridden": func(k *pool.Keyed[int], key string) {
			_, _ = k.Override(key, lax), k.Override(key, pool.PerKey{})
		},
		"timed out": func(k *pool.Keyed[int], key string) {
			ctx, cancel := context.WithTimeout(bg, time.Microsecond)
			defer cancel()
			_ = k.Submit(ctx, key, 0)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			k := openKeyed(t, pool.Config{Workers: 1, Queue: 1}, lax, hang)
			submitKeyed(t, k, 0, 1)
			heap, long := liveHeap(), strings.Repeat("k", 8<<10)
			for i := range 1000 {
				touch(k, long+strconv.Itoa(i))
			}
			pass(3 * time.Second)
			assert.Less(t, liveHeap()-heap, int64(1<<20))
		})
	}
}

func TestFinishedItemIsNotKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type page [1 << 10]byte
		p, err := pool.New(bg, pool.Config{Workers: 1, Queue: 1}, func(context.Context, *page) error {
			time.Sleep(time.Second)
			return nil
		})
		require.NoError(t, err)
		defer p.Close()
		var pages []weak.Pointer[page]
		for range 3 { // the last one blocks
			item := new(page)
			pages = append(pages, weak.Make(item))
			require.NoError(t, p.Submit(bg, item))
		}
		pass(time.Minute)
		runtime.GC()
		for _, item := range pages {
			assert.Nil(t, item.Value())
		}
	})
}

func TestIdleWorkersEndAtOnce(t *testing.T) {
	for name, trickle := range map[string]int{"no work": 0, "a trickle": 1} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				const spike = 5000
				before := liveGoroutines()
				p := k.open(t, pool.Config{Workers: spike}, take(5*ms))
				submit(t, p, upTo(spike)...)
				synctest.Wait()
				require.GreaterOrEqual(t, liveGoroutines()-before, spike-10)
				for range 10 {
					submit(t, p, upTo(trickle)...)
					pass(10 * ms)
				}
				assert.Less(t, liveGoroutines()-before, 5)
				assert.NoError(t, p.Do(bg, 0))
			})
		})
	}
}
