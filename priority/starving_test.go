package priority_test

import (
	"context"
	"sync/atomic"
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

func newQuota(t *testing.T, limits string) *quota.Quota {
	t.Helper()
	return quotatest.New(t, quota.Config{Limits: quota.MustParse(limits)})
}

func TestItemThatNeedsTheHeadroomStartsAndStarvesNobody(t *testing.T) {
	for _, limit := range []string{"90k tokens/min", "90k tokens/min burst 90000"} {
		bubble(t, limit, func(t *testing.T) {
			d := dispatch(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}, tier{}), Workers: 8, Limiter: newQuota(t, limit)}, pass)
			for i := range 360 {
				if i%3 == 0 {
					require.Zero(t, timeOfDo(t, d, call{"a", 100}))
				}
				require.NoError(t, d.Submit(ctx, "b", call{"b", 100}))
				if i == 0 {
					require.NoError(t, d.Submit(ctx, "c", call{"c", 82_000}))
				}
				sleep(10 * time.Second)
			}
			assert.EqualValues(t, 360, d.Stats()["b"].Completed)
			assert.EqualValues(t, 1, d.Stats()["c"].Completed)
			assert.Less(t, d.Stats()["c"].Waited, 2*time.Minute)
		})
	}
}

// withMin returns a Dispatcher on q whose second tier has a Min of 5/s, and a backlog.
func withMin(t *testing.T, q *quota.Quota) *priority.Dispatcher[call] {
	t.Helper()
	d := dispatch(t, priority.Config[call]{Limits: limits(0, tier{}, tier{Min: perSec(5)}), Workers: 8, Limiter: q}, pass)
	for range 1000 {
		require.NoError(t, d.Submit(ctx, "b", call{}))
	}
	return d
}

func TestTierThatIsShortOfItsMinMayUseTheHeadroom(t *testing.T) {
	rateOfB := func(d *priority.Dispatcher[call]) float64 {
		sleep(10 * time.Second)
		before := d.Stats()["b"].Completed
		sleep(20 * time.Second)
		return float64(d.Stats()["b"].Completed-before) / 20
	}
	for _, limit := range []string{"100/s", "100/s sliding-log"} {
		bubble(t, "beside chats at 86/s of "+limit, func(t *testing.T) {
			d := withMin(t, newQuota(t, limit))
			done := make(chan struct{})
			go func() {
				defer close(done)
				for d.Submit(ctx, "a", call{}) == nil {
					time.Sleep(time.Second / 86)
				}
			}()
			assert.GreaterOrEqual(t, rateOfB(d), 4.9)
			assert.Less(t, d.Stats()["a"].Waiting, 10)
			d.Close()
			<-done
		})
	}
	bubble(t, "beside another caller who empties the bucket", func(t *testing.T) {
		q := newQuota(t, "100/s burst 100")
		go func() {
			for q.Wait(ctx) == nil {
				continue
			}
		}()
		assert.InDelta(t, 5, rateOfB(withMin(t, q)), 0.1)
	})
}

func TestMinThatWouldTakeTheWholeQuotaCountsAsHalf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d *priority.Dispatcher[call]
		d = underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{Min: perSec(50)}), Workers: 4},
			func(ctx context.Context, c call) error { return d.Submit(ctx, c.tier, c) })
		for _, tier := range []string{"a", "a", "b", "b"} {
			require.NoError(t, d.Submit(ctx, tier, call{tier, 10}))
		}
		sleep(time.Minute)
		before := d.Stats()["b"].Completed
		sleep(100 * time.Second)
		assert.InDelta(t, 500, d.Stats()["b"].Completed-before, 55, "of 1,000")
	})
}

func TestCreditOfLowerTiersHoldsUpNoChatThatTheQuotaHasRoomFor(t *testing.T) {
	bubble(t, "saved while it was idle", func(t *testing.T) {
		d := underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: 8}, pass)
		for range 150 {
			timeOfDo(t, d, call{"a", 20}) // the last hundred wait
		}
		sleep(2 * time.Second)
		require.NoError(t, d.Submit(ctx, "b", call{"b", 900}))
		sleep(time.Second)
		assert.Zero(t, timeOfDo(t, d, call{"a", 1}))
	})
	bubble(t, "earned behind a middle tier", func(t *testing.T) {
		d := underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}, tier{}), Workers: 8}, pass)
		for range 500 {
			require.NoError(t, d.Submit(ctx, "b", call{"b", 10}))
			require.NoError(t, d.Submit(ctx, "c", call{"c", 500}))
		}
		for range 300 {
			sleep(100 * ms)
			// An item of c may take the Headroom in the end, and then a token takes 10 ms to come.
			require.LessOrEqual(t, timeOfDo(t, d, call{"a", 1}), 10*ms)
		}
		assert.Positive(t, d.Stats()["c"].Completed)
	})
}

func TestFirstTierThatKeepsEveryWorkerStarvesNobody(t *testing.T) {
	for _, workers := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			var d *priority.Dispatcher[call]
			d = underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: workers}, func(ctx context.Context, c call) error {
				time.Sleep(time.Second)
				return d.Submit(ctx, c.tier, c) // which hardly waits, since it gets this worker
			})
			for range workers {
				require.NoError(t, d.Submit(ctx, "a", call{"a", 1}))
				sleep(100 * ms)
			}
			require.NoError(t, d.Submit(ctx, "b", call{"b", 1}))
			sleep(1000 * time.Second)
			assert.InDelta(t, 50*workers, d.Stats()["b"].Completed, float64(10*workers))
		})
	}
}

func TestBanCostsADispatcherFewCallsAndNoItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusals atomic.Int32
		begin := time.Now()
		d := dispatch(t, priority.Config[int]{Limits: limits(100, tier{}, tier{}), Workers: 16}, func(context.Context, int) error {
			if time.Since(begin) >= 10*time.Second {
				return nil
			}
			refusals.Add(1)
			return sluice.RetryAfter(0, errBoom)
		})
		require.NoError(t, d.Submit(ctx, "a", 0)) // it has no fresh item of its own tier to hide behind
		for i := range 1000 {
			require.NoError(t, d.Submit(ctx, "b", i))
		}
		require.NoError(t, d.Drain(ctx))
		assert.Less(t, refusals.Load(), int32(30))
	})
}

func TestDeadlineWithinTheQuotasPauseFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, begin := newQuota(t, "10/s"), time.Now()
		d := dispatch(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: 2, Limiter: q}, pass)
		go func() { // another caller is refused
			_ = q.Do(ctx, nil, func(ctx context.Context) error {
				if sluice.Attempt(ctx) > 1 {
					return nil
				}
				return sluice.RetryAfter(30*time.Minute, nil)
			})
		}()
		synctest.Wait()
		require.NoError(t, d.Submit(ctx, "a", call{}))
		for _, tier := range []string{"a", "b"} {
			brief, cancel := context.WithTimeout(ctx, 5*time.Second)
			require.ErrorIs(t, d.Do(brief, tier, call{}), context.DeadlineExceeded)
			cancel()
		}
		assert.Zero(t, time.Since(begin))
		assert.NoError(t, d.Drain(ctx))
	})
}
