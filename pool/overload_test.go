package pool_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// doWithin calls Do with a deadline.
func doWithin(p anyPool, d time.Duration, item int) error {
	ctx, cancel := context.WithTimeout(bg, d)
	defer cancel()
	return p.Do(ctx, item)
}

func TestCallersOfDoSucceedUnderOverload(t *testing.T) {
	for name, config := range map[string]func(*testing.T) pool.Config{
		"Workers":       func(*testing.T) pool.Config { return pool.Config{Workers: 10} },
		"a short Queue": func(*testing.T) pool.Config { return pool.Config{Workers: 10, Queue: 5} },
		"Rate":          func(*testing.T) pool.Config { return pool.Config{Workers: 50, Rate: sluice.PerSecond(100)} },
		"Quota":         func(t *testing.T) pool.Config { return pool.Config{Workers: 50, Limiter: newQuota(t, "100/s burst 1")} },
	} {
		for _, load := range []time.Duration{105, 200} {
			bubble(t, fmt.Sprintf("%s/%d%%", name, load), func(t *testing.T) {
				p, begin := plain.open(t, config(t), take(100*ms)), time.Now()
				var succeeded atomic.Int32
				var callers sync.WaitGroup
				for time.Since(begin) < 40*time.Second { // the queue takes 20 s to grow to the deadline
					callers.Go(func() {
						if err := doWithin(p, time.Second, 0); err != nil {
							assert.ErrorIs(t, err, context.DeadlineExceeded)
						} else if time.Since(begin).Truncate(10*time.Second) == 30*time.Second {
							succeeded.Add(1)
						}
					})
					time.Sleep(time.Second / load)
				}
				callers.Wait()
				assert.GreaterOrEqual(t, succeeded.Load(), int32(900), "of the 1,000 that the last ten seconds can serve")
			})
		}
	}
}

func TestWhoIsPassedOver(t *testing.T) {
	for name, tc := range map[string]struct {
		waits, has time.Duration
		alone      bool
		passedOver bool
	}{
		"too little time is left":        {5 * time.Second, 14 * time.Second, false, true},
		"enough is left":                 {5 * time.Second, 16 * time.Second, false, false},
		"nobody else could use the turn": {5 * time.Second, 14 * time.Second, true, false},
		"it has hardly waited":           {time.Second, 5 * time.Second, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, func(t *testing.T, k kind) {
				p, begin := k.open(t, pool.Config{Workers: 1}, follow([]step{{runs: 10 * time.Second}})), time.Now()
				submit(t, p, 0)
				pass(10*time.Second - tc.waits)
				result := block(t, func() error { return doWithin(p, tc.has, 1) })
				if !tc.alone {
					submit(t, p, 2)
				}
				if err := <-result; tc.passedOver {
					require.ErrorIs(t, err, context.DeadlineExceeded)
				} else {
					require.NoError(t, err)
				}
				assert.Equal(t, 10*time.Second, time.Since(begin))
			})
		})
	}
}

func TestDeadlineWithinAPauseFailsAtOnce(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p, begin := k.open(t, pool.Config{Workers: 1, Queue: 2}, refuseOnce(map[int]refusal{0: {time.Second, time.Minute}})), time.Now()
		refused := block(t, func() error { return doWithin(p, 30*time.Second, 0) })
		patient := block(t, func() error { return doWithin(p, time.Hour, 1) })
		queued := block(t, func() error { return doWithin(p, 30*time.Second, 2) })
		blocked := block(t, func() error { return doWithin(p, 30*time.Second, 3) })
		for _, err := range []error{<-refused, <-queued, <-blocked, doWithin(p, 30*time.Second, 4)} {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.ErrorContains(t, doWithin(p, time.Second, 5), "paused for another 1m0s")
		assert.Equal(t, time.Second, time.Since(begin))
		assert.NoError(t, <-patient)
	})
}

func TestSlowHostLeavesWorkersToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hosts, seconds = 10, 300
		var healthy atomic.Int32
		k := openKeyed(t, pool.Config{Workers: 32}, pool.PerKey{Rate: sluice.PerSecond(2)}, func(ctx context.Context, host int) error {
			if host == 0 {
				return take(2*time.Minute)(ctx, host)
			}
			defer healthy.Add(1)
			return take(200*ms)(ctx, host)
		})
		for range 2 * seconds {
			for host := range 1 + hosts {
				require.NoError(t, k.Submit(bg, fmt.Sprint(host), host))
			}
		}
		pass(seconds * time.Second)
		assert.Greater(t, float64(healthy.Load()), 0.95*hosts*2*seconds)
	})
}

func TestWhoMayTakeTheLastWorkers(t *testing.T) {
	for name, tc := range map[string]struct {
		other func(*pool.Keyed[int]) error
		slow  pool.PerKey
		wants int
	}{
		"not beside a key that waits for its rate": {func(*pool.Keyed[int]) error { return nil }, pool.PerKey{}, 6},
		"a key with a cap of its own":              {func(*pool.Keyed[int]) error { return nil }, pool.PerKey{Workers: 7}, 7},
		"beside one with no items":                 {func(k *pool.Keyed[int]) error { k.Remove("b"); return nil }, pool.PerKey{}, 8},
		"beside a paused one":                      {func(k *pool.Keyed[int]) error { k.Pause("b", time.Hour); return nil }, pool.PerKey{}, 8},
		"beside one with a rate of 0": {
			func(k *pool.Keyed[int]) error { return k.Override("b", pool.PerKey{Rate: sluice.PerSecond(0)}) }, pool.PerKey{}, 8,
		},
	} {
		bubble(t, name, func(t *testing.T) {
			k := openKeyed(t, pool.Config{Workers: 8}, lax, follow([]step{{runs: time.Hour}}))
			require.NoError(t, k.Override("a", tc.slow))
			require.NoError(t, k.Override("b", pool.PerKey{Rate: sluice.PerHour(1), Burst: 1}))
			submitKeyed(t, k, 10, 11)
			require.NoError(t, tc.other(k))
			submitKeyed(t, k, make([]int, 10)...)
			assert.Equal(t, tc.wants, k.Stats().Running)
		})
	}
}
