package pool_test

// These tests are about a Quota's MaxWait and InFlight.

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

func openQuota(t *testing.T, cfg quota.Config) *quota.Quota {
	t.Helper()
	cfg.Margin = -1
	return quotatest.New(t, cfg)
}

// dropsTo returns an OnError that records the items that a Quota has dropped. Any other
// failure stops the pool.
func dropsTo(log *timeline) func(*sluice.ItemError) error {
	return func(e *sluice.ItemError) error {
		if !errors.Is(e, sluice.ErrDropped) {
			return e
		}
		return log.record(succeed)(bg, e.Item.(int))
	}
}

func TestMaxWaitCountsFromWhenAnItemIsNext(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		q := openQuota(t, quota.Config{Limits: quota.MustParse("1/s burst 1, 4/day sliding-log"), MaxWait: 1500 * ms})
		started, dropped := newTimeline(), newTimeline()
		p := k.open(t, pool.Config{Workers: 2, Limiter: q, OnError: dropsTo(dropped)}, started.record(succeed))
		submit(t, p, upTo(6)...)
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "0@0s 1@1s 2@2s 3@3s", started.String())
		assert.Equal(t, "4@3s 5@3s", dropped.String())
	})
}

func TestItemDoesNotInheritTheWaitOfOneThatLeft(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		q := openQuota(t, quota.Config{InFlight: 1, MaxWait: 10 * time.Second})
		dropped := newTimeline()
		p := k.open(t, pool.Config{Workers: 2, Limiter: q, OnError: dropsTo(dropped)}, take(time.Hour))
		submit(t, p, 0)
		leaves := block(t, func() error { return doWithin(p, 4*time.Second, 1) })
		submit(t, p, 2)
		require.ErrorIs(t, <-leaves, context.DeadlineExceeded)
		require.NoError(t, p.Drain(bg))
		require.Len(t, dropped.starts, 1)
		assert.Equal(t, 14*time.Second, dropped.starts[0].at.Round(ms))
	})
}

func TestPausePastMaxWaitDropsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := openQuota(t, quota.Config{Limits: quota.MustParse("10/s"), MaxWait: time.Second})
		dropped := newTimeline()
		p := plain.open(t, pool.Config{Workers: 1, Limiter: q, OnError: dropsTo(dropped)}, refuseOnce(map[int]refusal{0: {0, 10 * time.Minute}}))
		submit(t, p, 0, 1)
		synctest.Wait()
		require.ErrorIs(t, doWithin(p, time.Minute, 2), sluice.ErrDropped, "before its deadline within the pause")
		assert.Equal(t, "0@0s 1@0s", dropped.String())
		assert.Zero(t, dropped.now())
		pass(10 * time.Minute)
		assert.NoError(t, p.Do(bg, 3))
	})
}

func TestMaxWaitFailsABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := openQuota(t, quota.Config{Limits: quota.MustParse("1/day sliding-log"), MaxWait: time.Second})
		dropped := newTimeline()
		b := openBatched[int](t, pool.Config{Workers: 2, Limiter: q, OnError: dropsTo(dropped)}, pool.Batch{Size: 2, Linger: time.Hour}, nil)
		b.submit(t, upTo(5)...)
		require.NoError(t, b.Drain(bg))
		assert.Equal(t, "[0 1]@0s", b.String())
		assert.Equal(t, "2@0s 3@0s 4@0s", dropped.String())
	})
}

func TestEveryEndOfAnItemFreesItsSlot(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		q := openQuota(t, quota.Config{InFlight: 1})
		cfg := pool.Config{Workers: 4, Limiter: q, OnError: func(*sluice.ItemError) error { return nil }}
		log, steps := newTimeline(), follow([]step{{}, {0, errBoom}, {0, sluice.Backoff(0, errBoom)}, {0, sluice.RetryAfter(ms, nil)}})
		p := k.open(t, cfg, log.record(func(ctx context.Context, i int) error {
			assert.Equal(t, 1, q.Stats().Running)
			switch time.Sleep(time.Second); i {
			case 4:
				panic("oops")
			case 5:
				return hang(ctx, i)
			}
			return steps(ctx, i)
		}))
		submit(t, p, upTo(7)...)
		pass(time.Minute)
		assert.Len(t, log.starts, 8)
		assert.Equal(t, []int{5, 6}, p.Close())
		d, err := q.Peek(bg, nil)
		require.NoError(t, err)
		assert.True(t, d.Allowed)
	})
}

// The slot comes free in the instant that the item which was to have it is paused.
func TestSlotThatNobodyCanUseGoesBack(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			q := openQuota(t, quota.Config{InFlight: 1})
			k := openKeyed(t, pool.Config{Workers: 2, Limiter: q}, lax, take(time.Second))
			submitKeyed(t, k, 0, 10)
			time.Sleep(time.Second)
			k.Pause("b", time.Hour)
			pass(2 * time.Second)
			assert.Zero(t, q.Stats().Running)
		})
	}
}
