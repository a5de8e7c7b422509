package quota_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

func TestInFlightIsNeverOverAndNearlyAllUsed(t *testing.T) {
	for _, nested := range []bool{false, true} {
		everywhere(t, func(t *testing.T, store sluice.Store) {
			qs := fleet(t, "", quota.Config{Store: store, InFlight: 8})
			for i := 0; nested && i < len(qs); i++ {
				qs[i] = childOf(t, qs[i], fmt.Sprint(i), "", quota.Config{InFlight: 5})
			}
			ctx, cancel := context.WithTimeout(bg, time.Minute)
			defer cancel()
			var g gauge
			rngs := seeded(1, 30)
			crowd(len(rngs), func(i int) error { return qs[i%3].Do(ctx, nil, g.call(between(rngs[i], 150*ms, 250*ms))) })
			assert.Equal(t, 8, g.most)
			share := 0.9
			if far, ok := store.(*quotatest.Far); ok && far.RoundTrip > ms {
				share = 0.75 // a slot is idle while its end and the next start travel
			}
			assert.Greater(t, float64(g.done.Load()), share*8*300)
		})
	}
}

func TestALongCallKeepsItsSlot(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		qs, start := fleet(t, "", quota.Config{Store: store, InFlight: 2}), time.Now()
		var g gauge
		each(4, func(i int) { assert.NoError(t, qs[i%3].Do(bg, nil, g.call(10*time.Minute))) })()
		assert.Equal(t, 2, g.most)
		assert.WithinDuration(t, start.Add(20*time.Minute), time.Now(), 2*time.Second)
	})
}

func TestTheSlotsOfAProcessThatIsCutOffComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := quotatest.Memory(t)
		link := quotatest.NewFar(store, ms)
		dying, other := open(t, "", quota.Config{Store: link, InFlight: 2}), open(t, "", quota.Config{Store: store, InFlight: 2})
		defer each(2, func(int) { assert.NoError(t, dying.Do(bg, nil, new(gauge).call(5*time.Minute))) })()
		time.Sleep(time.Minute)
		link.Down.Store(true)
		died := time.Now()
		require.NoError(t, other.Do(bg, nil, nothing))
		assert.WithinRange(t, time.Now(), died.Add(10*time.Second), died.Add(30*time.Second))
	})
}

func TestSlotsSurviveLostRepliesAndShortOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := quotatest.NewFar(quotatest.Memory(t), ms)
		qs, rngs := fleet(t, "", quota.Config{Store: link, InFlight: 4}), seeded(2, 9)
		ctx, cancel := context.WithTimeout(bg, 20*time.Minute)
		defer cancel()
		var faults sync.WaitGroup
		defer faults.Wait()
		faults.Go(func() {
			for range 15 {
				time.Sleep(27 * time.Second)
				link.LoseReplies.Store(2)
				time.Sleep(27 * time.Second)
				link.Down.Store(true)
				time.Sleep(6 * time.Second)
				link.Down.Store(false)
			}
		})
		var g gauge
		crowd(len(rngs), func(i int) error { return qs[i%3].Do(ctx, nil, g.call(between(rngs[i], ms, 40*time.Second))) })
		assert.Equal(t, 4, g.most)
		assert.Greater(t, g.done.Load(), int64(150))
	})
}

func TestASlotOutlastsItsClosedQuotaAndThenComesBack(t *testing.T) {
	play(t, "", quota.Config{InFlight: 1}, func(s *scene) {
		child := s.child("a", "")
		require.NoError(s.t, child.Do(bg, nil, func(context.Context) error {
			child.Close()
			s.callers.Go(func() {
				assert.NoError(s.t, s.Do(bg, nil, nothing))
				assert.InDelta(s.t, time.Second, s.now(), 10)
			})
			time.Sleep(time.Second)
			return nil
		}))
	})
}

func TestWaitIsInvalidUnderInFlight(t *testing.T) {
	play(t, "", quota.Config{InFlight: 1}, func(s *scene) {
		require.ErrorIs(s.t, s.Wait(bg), sluice.ErrInvalid)
		require.ErrorIs(s.t, s.child("a", "1/s").Wait(bg), sluice.ErrInvalid)
		require.NoError(s.t, s.Do(bg, nil, func(context.Context) error {
			assert.ErrorContains(s.t, s.Do(s.within(ms), nil, nothing), "one of 1 calls in flight")
			return nil
		}))
	})
}

func TestHeadroomKeepsASlotForUrgentWork(t *testing.T) {
	everywhere(t, func(t *testing.T, store sluice.Store) {
		var g gauge
		d, err := priority.New(bg, priority.Config[time.Duration]{
			Limits: priority.Limits{Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk"}}}, Workers: 20,
			Limiter: open(t, "", quota.Config{Store: store, InFlight: 8}),
		}, func(ctx context.Context, took time.Duration) error { return g.call(took)(ctx) })
		require.NoError(t, err)
		defer d.Close()
		for range 20 {
			require.NoError(t, d.Submit(bg, "bulk", time.Minute))
		}
		time.Sleep(time.Second)
		start := time.Now()
		require.NoError(t, d.Do(bg, "urgent", 0))
		assert.Less(t, time.Since(start), 100*ms)
		require.NoError(t, d.Drain(bg))
		assert.Equal(t, 8, g.most)
	})
}

func TestRenewingASlotCostsNoWaiterItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := quota.Config{Store: quotatest.Memory(t), InFlight: 5, Margin: -1}
		here, there := open(t, "100 tokens/10s sliding-log", c), open(t, "100 tokens/10s sliding-log", c)
		start := time.Now()
		var wg sync.WaitGroup
		for _, call := range []struct {
			q             *quota.Quota
			begins, lasts time.Duration
		}{{here, 0, 15 * time.Second}, {here, 10 * time.Second, 0}, {there, 20 * time.Second, 0}} {
			wg.Go(func() {
				assert.NoError(t, call.q.Do(bg, tokens(100), func(context.Context) error {
					assert.Equal(t, call.begins, time.Since(start))
					time.Sleep(call.lasts)
					return nil
				}))
			})
			time.Sleep(300 * ms)
		}
		wg.Wait()
	})
}
