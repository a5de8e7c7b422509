package priority_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

func TestQueueHoldsExactly(t *testing.T) {
	both(t, limits(1, tier{}, tier{Queue: 2}), func(t *testing.T, r *rig) {
		r.add(1, 6)
		r.add(0, 1025)
		assert.Len(t, r.met(0, sluice.ErrFull), 1)
		assert.Len(t, r.met(1, sluice.ErrFull), 3)
		assert.Equal(t, 2, r.Stats()["b"].Waiting)

		require.NoError(t, r.SetLimits(limits(1, tier{Queue: 1}, tier{Queue: 3})))
		r.add(1, 2)
		assert.Equal(t, 1024, r.Stats()["a"].Waiting, "a smaller Queue evicts nobody")
		assert.Equal(t, 3, r.Stats()["b"].Waiting)
	})
}

func TestMaxWaitSheds(t *testing.T) {
	both(t, limits(10, tier{MaxWait: 200 * ms}), func(t *testing.T, r *rig) {
		r.add(0, 5)
		sleep(250 * ms)
		r.add(0, 1)
		sleep(time.Second)
		assert.Equal(t, times{0, 100 * ms, 200 * ms, 300 * ms}, r.starts(0), "an item may start on its deadline")
		assert.Equal(t, times{200 * ms, 200 * ms}, r.met(0, sluice.ErrDropped))
	})
}

func TestMaxWaitSetDuringAPause(t *testing.T) {
	both(t, limits(1, tier{}), func(t *testing.T, r *rig) {
		require.NoError(t, r.SetLimits(limits(1, upTo(0))))
		r.add(0, 1)
		sleep(3 * time.Second)
		r.add(0, 1)
		require.NoError(t, r.SetLimits(limits(1, tier{Max: perSec(0), MaxWait: 2 * time.Second})))
		sleep(time.Hour)
		assert.Equal(t, times{3 * time.Second, 5 * time.Second}, r.met(0, sluice.ErrDropped))
	})
}

func TestOnDrop(t *testing.T) {
	// The only worker is busy for a minute, so items 1 to 3 are shed after a second.
	start := func(t *testing.T, onDrop func(string, int, error)) *priority.Dispatcher[int] {
		cfg := priority.Config[int]{Limits: limits(100, tier{}, tier{MaxWait: time.Second}), Workers: 1, OnDrop: onDrop}
		d := dispatch(t, cfg, func(ctx context.Context, _ int) error { return work(ctx, time.Minute) })
		submit(t, d, "b", 0, 1, 2, 3)
		return d
	}
	bubble(t, "one at a time, outside the lock, before Close returns", func(t *testing.T) {
		var d *priority.Dispatcher[int]
		var dropped []int
		ready, begin := make(chan struct{}), time.Now()
		d = start(t, func(tier string, n int, why error) {
			<-ready
			assert.Equal(t, "b", tier)
			assert.EqualValues(t, 3, d.Stats()[tier].Dropped)
			time.Sleep(time.Second)
			dropped = append(dropped, n)
			assert.ErrorIs(t, why, sluice.ErrDropped)
		})
		sleep(time.Second)
		close(ready)
		assert.Equal(t, map[string][]int{"b": {0}}, d.Close())
		assert.Equal(t, []int{1, 2, 3}, dropped)
		assert.Equal(t, 4*time.Second, time.Since(begin))
	})
	bubble(t, "a panic stops the Dispatcher and loses nothing", func(t *testing.T) {
		var dropped []int
		d := start(t, func(_ string, n int, _ error) {
			dropped = append(dropped, n)
			panic("boom")
		})
		require.ErrorContains(t, d.Drain(ctx), "boom")
		assert.ElementsMatch(t, []int{0, 1, 2, 3}, append(dropped, d.Close()["b"]...))
	})
}

func TestOnDropMaySubmitToTheSameTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d *priority.Dispatcher[int]
		d = dispatch(t, priority.Config[int]{
			Limits: limits(1, tier{Queue: 2, MaxWait: 600 * ms}), Workers: 1,
			OnDrop: func(tier string, i int, _ error) {
				if i < 10 { // one more chance
					_ = d.Submit(ctx, tier, i+10)
				}
			},
		}, func(context.Context, int) error { return nil })
		for i := range 3 {
			require.NoError(t, d.Submit(ctx, "a", i))
		}
		sleep(time.Hour)
		assert.EqualValues(t, 2, d.Stats()["a"].Completed)
		assert.NoError(t, d.TrySubmit(ctx, "a", 20))
	})
}
