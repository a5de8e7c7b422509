package priority_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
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
	q, err := quota.New(quota.Config{Limits: quota.MustParse("100 tokens/s burst 1000"), Margin: -1})
	require.NoError(t, err)
	t.Cleanup(q.Close)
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
				for _, tier := range strings.Split(items, "") {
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
