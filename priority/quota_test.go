package priority_test

import (
	"context"
	"math"
	"strings"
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

type call struct {
	tier   string
	tokens int
}

func (c call) Cost() quota.Cost { return quota.Cost{"tokens": c.tokens} }

func underQuota(t *testing.T, cfg priority.Config[call], handle func(context.Context, call) error) *priority.Dispatcher[call] {
	t.Helper()
	q := quotatest.New(t, quota.Config{Limits: quota.MustParse("100 tokens/s burst 1000"), Margin: -1})
	cfg.Limiter = q
	return dispatch(t, cfg, handle)
}

func pass(context.Context, call) error { return nil }

func TestLowerTierThatWaitsForTheQuotaNeverHoldsUpTheFirst(t *testing.T) {
	for _, workers := range []int{1, 2, 8} {
		synctest.Test(t, func(t *testing.T) {
			d := underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: workers}, pass)
			for range 5 {
				require.NoError(t, d.Submit(ctx, "b", call{"b", 900}))
			}
			for range 100 {
				sleep(100 * ms)
				begin := time.Now()
				require.NoError(t, d.Do(ctx, "a", call{"a", 1}))
				require.Zero(t, time.Since(begin), "%d workers", workers)
			}
			assert.EqualValues(t, 2, d.Stats()["b"].Completed)
		})
	}
}

func TestHeadroomIsLeftToTheFirstTier(t *testing.T) {
	for headroom, want := range map[float64]uint64{0: 90, 0.5: 50, -1: 100} {
		synctest.Test(t, func(t *testing.T) {
			d := underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: 4, Headroom: headroom}, pass)
			for range 200 {
				require.NoError(t, d.Submit(ctx, "b", call{"b", 10}))
			}
			synctest.Wait()
			assert.Equal(t, want, d.Stats()["b"].Completed)
		})
	}
	for _, bad := range []float64{1, math.NaN()} {
		_, err := priority.New(ctx, priority.Config[call]{Limits: limits(1, tier{}), Workers: 1, Headroom: bad}, pass)
		assert.ErrorIs(t, err, sluice.ErrInvalid)
	}
}

func TestMinHoldsWhileTheFirstTierFillsTheQuota(t *testing.T) {
	for workers, items := range map[int]string{1: "aaabbb", 2: "aaabbb", 4: "ab", 8: "aaabbb"} {
		for want, lower := range map[float64]tier{5: {}, 30: {Min: perSec(30)}} {
			synctest.Test(t, func(t *testing.T) {
				var d *priority.Dispatcher[call]
				d = underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, lower), Workers: workers},
					func(ctx context.Context, c call) error { return d.Submit(ctx, c.tier, c) })
				for tier := range strings.SplitSeq(items, "") {
					require.NoError(t, d.Submit(ctx, tier, call{tier, 1}))
				}
				sleep(time.Second)
				before := d.Stats()["b"].Completed
				sleep(20 * time.Second)
				assert.InDelta(t, want, float64(d.Stats()["b"].Completed-before)/20, 0.5, "%d workers", workers)
			})
		}
	}
}

func TestMinHoldsUnderAWindowThatGrantsAllAtOnce(t *testing.T) {
	for _, window := range []string{"50/s", "50/s fixed-window", "3000/min"} {
		synctest.Test(t, func(t *testing.T) {
			q := quotatest.New(t, quota.Config{Limits: quota.MustParse(window)})
			var d *priority.Dispatcher[string]
			d = dispatch(t, priority.Config[string]{Limits: limits(0, tier{}, tier{Min: perSec(8)}), Workers: 8, Limiter: q},
				func(ctx context.Context, tier string) error {
					time.Sleep(ms)
					return d.Submit(ctx, tier, tier)
				})
			for tier := range strings.SplitSeq(strings.Repeat("ab", 20), "") {
				require.NoError(t, d.Submit(ctx, tier, tier))
			}
			sleep(100 * time.Second)
			before := d.Stats()["b"].Completed
			sleep(244 * time.Second) // four minutes, with their Margin
			rate := float64(d.Stats()["b"].Completed-before) / 244
			assert.Greater(t, rate, 7.8, window)
			assert.Less(t, rate, 8+2.5, "%s: its Min, and at most its default share", window)
		})
	}
}

func TestFirstTierKeepsItsTurnsWhileAMinIsMadeUpFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := quotatest.New(t, quota.Config{Limits: quota.MustParse("50/s burst 1"), Margin: -1})
		d := dispatch(t, priority.Config[int]{Limits: limits(0, tier{}, tier{Min: perSec(5)}), Workers: 4, Limiter: q},
			func(ctx context.Context, i int) error {
				if i == 0 && sluice.Attempt(ctx) == 1 {
					return sluice.RetryAfter(time.Hour, nil)
				}
				return nil
			})
		for i := range 1000 {
			require.NoError(t, d.Submit(ctx, "a", i))
			require.NoError(t, d.Submit(ctx, "b", i+1))
		}
		sleep(time.Hour + 2*time.Second)
		assert.Greater(t, d.Stats()["a"].Completed, uint64(40), "of 100")
		sleep(28 * time.Second)
		assert.LessOrEqual(t, d.Stats()["b"].Completed, uint64(5*(60+30)+75), "a minute of the pause, 30 s since, and its default share")
	})
}

// timeOfDo returns how long a call takes to get through.
func timeOfDo(t *testing.T, d *priority.Dispatcher[call], c call) time.Duration {
	t.Helper()
	begin := time.Now()
	require.NoError(t, d.Do(ctx, c.tier, c))
	return time.Since(begin)
}

// blockLowerTier spends most of the Quota, and leaves tier b waiting nine seconds for it.
func blockLowerTier(t *testing.T, d *priority.Dispatcher[call]) {
	t.Helper()
	for range 2 {
		require.NoError(t, d.Submit(ctx, "b", call{"b", 900}))
	}
	synctest.Wait()
}

func TestFirstTierStartsAtItsMaxWhileALowerOneWaitsForTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := underQuota(t, priority.Config[call]{Limits: limits(0, upTo(1), tier{}), Workers: 8}, pass)
		blockLowerTier(t, d)
		assert.Zero(t, timeOfDo(t, d, call{"a", 1}))
		assert.Equal(t, time.Second, timeOfDo(t, d, call{"a", 1}))
	})
}

func TestFirstTierHasEveryWorkerWhileALowerOneWaitsForTheQuota(t *testing.T) {
	for _, workers := range []int{2, 4} {
		synctest.Test(t, func(t *testing.T) {
			d := underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: workers},
				func(_ context.Context, c call) error {
					if c.tier == "a" {
						time.Sleep(5 * time.Second)
					}
					return nil
				})
			blockLowerTier(t, d)
			for range workers {
				require.NoError(t, d.Submit(ctx, "a", call{"a", 1}))
			}
			synctest.Wait()
			assert.Equal(t, workers, d.Stats()["a"].Running)
		})
	}
}

func TestFirstTierThatWasShortLongAgoIsNotHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := underQuota(t, priority.Config[call]{Limits: limits(0, tier{}, tier{}), Workers: 8}, pass)
		for range 60 {
			timeOfDo(t, d, call{"a", 20}) // the last ten wait
		}
		sleep(2 * time.Second) // 200 tokens are back
		require.NoError(t, d.Submit(ctx, "b", call{"b", 900}))
		sleep(time.Second)
		assert.Zero(t, timeOfDo(t, d, call{"a", 1}))
	})
}

func TestItemWhoseQuotaComesOnItsDeadlineEndsOnce(t *testing.T) {
	for range 200 { // two timers are due together, and either may ring first
		synctest.Test(t, func(t *testing.T) {
			q := quotatest.New(t, quota.Config{Limits: quota.MustParse("1/s burst 1"), Margin: -1})
			var ends [3]atomic.Int32
			d := dispatch(t, priority.Config[int]{
				Limits: limits(0, tier{MaxWait: time.Second}), Workers: 2, Limiter: q,
				OnDrop: func(_ string, i int, _ error) { ends[i].Add(1) },
			}, func(_ context.Context, i int) error {
				ends[i].Add(1)
				return nil
			})
			require.NoError(t, d.Submit(ctx, "a", 1))
			require.NoError(t, d.Submit(ctx, "a", 2))
			sleep(time.Minute)
			assert.Zero(t, ends[0].Load(), "an item that nobody submitted")
			assert.EqualValues(t, 1, ends[2].Load())
			assert.Zero(t, d.Stats()["a"].Waiting)
		})
	}
}
