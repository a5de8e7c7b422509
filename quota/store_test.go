package quota_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

func TestThreeProcesses(t *testing.T) {
	for name, store := range stores() {
		if name != "alone" {
			t.Run(name, func(t *testing.T) {
				quotatest.Run(t, quotatest.Subject{New: func(t *testing.T) func() sluice.Store {
					s := store(t)
					return func() sluice.Store { return s }
				}})
			})
		}
	}
}

func onFarStore(t *testing.T, limits string, script func(*scene, *quotatest.Far)) {
	synctest.Test(t, func(t *testing.T) {
		far := quotatest.NewFar(quotatest.Memory(t), 20*ms)
		s := &scene{Quota: open(t, limits, quota.Config{Store: far, Margin: -1}), t: t, start: time.Now()}
		defer s.callers.Wait()
		script(s, far)
	})
}

func TestNothingIsSentWhileTheStoreFails(t *testing.T) {
	onFarStore(t, "100/s", func(s *scene, far *quotatest.Far) {
		far.Down.Store(true)
		err := s.Wait(s.within(time.Second))
		require.ErrorIs(s.t, err, context.DeadlineExceeded)
		require.ErrorIs(s.t, err, quotatest.ErrDown)
		require.ErrorIs(s.t, s.Wait(bg), quotatest.ErrDown)
		assert.InDelta(s.t, 61*time.Second, s.now(), float64(50*ms))
		assert.Zero(s.t, s.Stats().Admitted)
		assert.Less(s.t, far.Requests.Load(), int64(80))

		far.Down.Store(false)
		require.NoError(s.t, s.Wait(s.within(1100*ms)))
	})
}

func TestARefundIsAppliedOnceThoughItsReplyIsLost(t *testing.T) {
	onFarStore(t, "100 tokens/day", func(s *scene, far *quotatest.Far) {
		require.NoError(s.t, s.Do(bg, tokens(100), func(ctx context.Context) error {
			far.LoseReplies.Store(1)
			return quota.Settle(ctx, tokens(80))
		}))
		time.Sleep(time.Second)
		require.NoError(s.t, s.Do(s.within(time.Second), tokens(20), nothing))
		require.ErrorIs(s.t, s.Do(s.within(time.Second), tokens(1), nothing), context.DeadlineExceeded)
	})
}

func TestADebtOutlastsAShortOutage(t *testing.T) {
	onFarStore(t, "100 tokens/day", func(s *scene, far *quotatest.Far) {
		require.NoError(s.t, s.Do(bg, tokens(1), func(ctx context.Context) error {
			far.Down.Store(true)
			return quota.Settle(ctx, tokens(100))
		}))
		time.Sleep(30 * time.Second)
		far.Down.Store(false)
		require.ErrorContains(s.t, s.Do(s.within(time.Minute), tokens(1), nothing), "100/day")
	})
}

func TestAnIdleQuotaLeavesTheStoreAlone(t *testing.T) {
	onFarStore(t, "100000/10s", func(s *scene, far *quotatest.Far) {
		for range 1000 {
			require.NoError(s.t, s.Wait(bg))
		}
		time.Sleep(200 * ms)
		requests := far.Requests.Load()
		d, err := far.Take(bg, sluice.Claim{Key: "api", Limit: quota.MustParse("100000/10s")[quota.Calls][0]})
		require.NoError(s.t, err)
		assert.Equal(s.t, 100_000-1001, d.Remaining, "spare calls went back, to the count that Take uses")
		time.Sleep(time.Hour)
		assert.Equal(s.t, requests, far.Requests.Load())
	})
}

func TestOneCallerWithChangingCostsGetsTheFullRateFromAfar(t *testing.T) {
	onFarStore(t, "100k tokens/s burst 10000", func(s *scene, _ *quotatest.Far) {
		used := 0
		for i := 0; s.now() < 10*time.Second; i++ {
			require.NoError(s.t, s.Do(bg, tokens(50+i*37%100), nothing))
			used += 50 + i*37%100
		}
		assert.InEpsilon(s.t, 1_000_000, used, 0.02)
	})
}
