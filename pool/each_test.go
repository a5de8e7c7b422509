package pool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func TestEachReturnsWhenAllAreDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, cfg := newTimeline(), pool.Config{Workers: 2, Queue: 1, Rate: sluice.PerSecond(1)}
		require.NoError(t, pool.Each(bg, cfg, count(0), hang))
		require.NoError(t, pool.Each(bg, cfg, count(4), log.record(take(3*time.Second))))
		assert.Equal(t, "0@0s 1@1s 2@3s 3@4s", log.String())
		assert.Equal(t, 7*time.Second, log.now())
	})
}

func TestEachStopsReading(t *testing.T) {
	for want, second := range map[error]step{errBoom: {time.Second, errBoom}, context.DeadlineExceeded: {runs: time.Hour}} {
		bubble(t, want.Error(), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(bg, time.Minute)
			defer cancel()
			var src endless
			begin := time.Now()
			err := pool.Each(ctx, pool.Config{Workers: 2, Queue: 3}, src.all, follow([]step{{runs: time.Hour}, second}))
			require.ErrorIs(t, err, want)
			require.EqualError(t, err, want.Error())
			assert.Equal(t, upTo(6), pool.Unfinished[int](err))
			assert.Equal(t, min(second.runs, time.Minute), time.Since(begin))
			assert.EqualValues(t, 6, src.read.Load(), "two running, three waiting and one in hand")
		})
	}
}

func TestEachJoinsItsHandlersWhenTheSourcePanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		joined := false
		assert.PanicsWithValue(t, "oops", func() {
			_ = pool.Each(bg, pool.Config{Workers: 1}, func(yield func(int) bool) {
				yield(0)
				synctest.Wait()
				panic("oops")
			}, func(ctx context.Context, i int) error {
				defer func() { joined = true }()
				return hang(ctx, i)
			})
		})
		assert.True(t, joined)
	})
}
