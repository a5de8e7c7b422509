package pool_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func TestWebhooksArriveInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const endpoints, each = 10_000, 3
		arrived := make([]int, endpoints)
		var outOfOrder atomic.Int32
		k := openKeyed(t, pool.Config{Workers: 200}, pool.PerKey{Ordered: true}, func(ctx context.Context, i int) error {
			if sluice.Attempt(ctx) <= i%11-8 {
				return sluice.Backoff(time.Second, errBoom)
			}
			if arrived[i%endpoints] != i/endpoints {
				outOfOrder.Add(1)
			}
			arrived[i%endpoints]++
			return nil
		})
		for i := range endpoints * each {
			require.NoError(t, k.Submit(bg, strconv.Itoa(i%endpoints), i))
		}
		require.NoError(t, k.Drain(bg))
		assert.Zero(t, outOfOrder.Load())
		assert.Greater(t, k.Stats().Retried, uint64(endpoints/2))
	})
}

func TestOrderedKeyLetsNothingOvertake(t *testing.T) {
	for name, tc := range map[string]struct {
		each pool.PerKey
		err  error
	}{
		"a Backoff":                    {pool.PerKey{}, sluice.Backoff(time.Second, errBoom)},
		"a refusal that names no time": {pool.PerKey{}, sluice.RetryAfter(0, errBoom)},
		"a refusal under Adaptive":     {pool.PerKey{Rate: sluice.PerSecond(100), Adaptive: true}, sluice.RetryAfter(0, errBoom)},
		"a slow OnError":               {pool.PerKey{Workers: 1}, errBoom},
	} {
		bubble(t, name, func(t *testing.T) {
			ended := make(chan int, 4)
			cfg := pool.Config{Workers: 4, OnError: func(e *sluice.ItemError) error {
				time.Sleep(time.Minute)
				ended <- e.Item.(int)
				return nil
			}}
			tc.each.Ordered = true
			k := openKeyed(t, cfg, tc.each, func(ctx context.Context, i int) error {
				if i == 0 && sluice.Attempt(ctx) < 5 {
					return tc.err
				}
				ended <- i
				return nil
			})
			submitKeyed(t, k, 0, 1, 2, 10)
			require.NoError(t, k.Drain(bg))
			assert.Equal(t, []int{10, 0, 1, 2}, []int{<-ended, <-ended, <-ended, <-ended})
		})
	}
}

func TestOrderedIsInvalidWithSeveralWorkers(t *testing.T) {
	_, err := pool.NewKeyed(bg, pool.Config{Workers: 4}, pool.PerKey{Ordered: true, Workers: 2}, succeed)
	assertInvalid(t, err, "PerKey.Workers")
	k := openKeyed(t, pool.Config{Workers: 4}, pool.PerKey{Ordered: true}, succeed)
	assertInvalid(t, k.Override("a", pool.PerKey{Workers: 2}), "PerKey.Workers")
}
