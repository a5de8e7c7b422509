package priority_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

func TestSetLimitsReachesThoseWaiting(t *testing.T) {
	slow := limits(1, tier{})
	for name, c := range map[string]struct {
		from, to priority.Limits // changed at 500 ms
		arrive   int
		want     times // the last starts
	}{
		"Total raised":   {slow, limits(100, tier{}), 3, times{0, 505 * ms, 515 * ms}},
		"Total lowered":  {slow, withTotal(slow, sluice.Every(2*time.Second)), 3, times{0, 1500 * ms, 3500 * ms}},
		"Max raised":     {limits(100, upTo(1)), limits(100, upTo(10)), 3, times{0, 550 * ms, 650 * ms}},
		"Max sets Total": {limits(0, upTo(1)), limits(0, upTo(10)), 3, times{0, 550 * ms, 650 * ms}},
		"the same":       {slow, slow, 3, times{0, time.Second, 2 * time.Second}},
		"Burst lowered":  {withBurst(slow, 100), slow, 102, times{0, time.Second, 2 * time.Second}},
		"Burst raised":   {slow, withBurst(slow, 100), 3, times{0, time.Second, 2 * time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, c.from, func(t *testing.T, r *rig) {
				r.add(0, c.arrive)
				sleep(500 * ms)
				require.NoError(t, r.SetLimits(c.to))
				sleep(time.Hour)
				assert.Equal(t, c.want, r.starts(0)[c.arrive-3:])
			})
		})
	}
}

func TestSetLimitsResizesAFullBucket(t *testing.T) {
	both(t, withBurst(limits(1, tier{}), 10), func(t *testing.T, r *rig) {
		for i, burst := range []int{2, 5} {
			require.NoError(t, r.SetLimits(withBurst(limits(1, tier{}), burst)))
			sleep(time.Duration(i) * time.Hour)
			before := len(r.starts(0))
			r.add(0, 10)
			assert.Len(t, r.starts(0), before+burst)
		}
	})
}

func TestSetLimitsMovesTheShares(t *testing.T) {
	both(t, limits(100, tier{}, tier{Min: perSec(10)}), func(t *testing.T, r *rig) {
		r.add(0, 400)
		r.add(1, 400)
		assert.InDeltaSlice(t, []float64{90, 10}, r.rates(2, time.Second), 1)
		require.NoError(t, r.SetLimits(limits(100, tier{}, tier{Min: perSec(70)})))
		assert.InDeltaSlice(t, []float64{30, 70}, r.rates(2, time.Second), 1)
		require.NoError(t, r.SetLimits(strict(limits(100, tier{}, tier{}))))
		assert.Equal(t, []float64{100, 0}, r.rates(2, time.Second))
	})
}

func TestSettingTheSameLimitsChangesNothing(t *testing.T) {
	both(t, threeTiers, func(t *testing.T, r *rig) {
		for i := range 3 {
			r.add(i, 100)
		}
		go func() {
			for range 1000 {
				assert.NoError(t, r.SetLimits(threeTiers))
				time.Sleep(ms - 1)
			}
		}()
		assert.InDeltaSlice(t, []float64{75, 20, 5}, r.rates(3, time.Second), 1)
	})
}

func TestPausing(t *testing.T) {
	running := withBurst(limits(20, between(5, 10), upTo(10)), 2)
	for name, c := range map[string]struct {
		paused priority.Limits
		want   []float64
	}{
		"Total":          {withTotal(running, perSec(0)), []float64{0, 0}},
		"one Max":        {limits(20, between(5, 0), upTo(10)), []float64{0, 10}},
		"one, no Total":  {limits(0, between(5, 10), upTo(0)), []float64{10, 0}},
		"each, no Total": {limits(0, upTo(0), upTo(0)), []float64{0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, running, func(t *testing.T, r *rig) {
				require.NoError(t, r.SetLimits(c.paused))
				r.add(0, 300)
				r.add(1, 300)
				assert.InDeltaSlice(t, c.want, r.rates(2, 10*time.Second), 0.11)
				for i, rate := range c.want {
					assert.Equal(t, rate == 0, len(r.starts(i)) == 0, "a pause holds back stored tokens too")
				}
				require.NoError(t, r.SetLimits(running))
				assert.InDeltaSlice(t, []float64{10, 10}, r.rates(2, 10*time.Second), 0.31)
			})
		})
	}
}

func TestSetLimitsKeepsTheTiers(t *testing.T) {
	l := limits(10, tier{}, tier{})
	swapped := limits(10, tier{}, tier{})
	slices.Reverse(swapped.Tiers)
	both(t, l, func(t *testing.T, r *rig) {
		for _, other := range []priority.Limits{swapped, limits(10, tier{}), limits(10, tier{}, tier{}, tier{})} {
			assertInvalid(t, r.SetLimits(other), "Tiers")
		}
		r.stop()
		assert.ErrorIs(t, r.SetLimits(l), sluice.ErrClosed)
	})
}

func TestLimitsAreCopied(t *testing.T) {
	l := limits(10, tier{})
	g := gate(t, l)
	assert.Equal(t, limits(10, tier{}), l)
	l.Tiers[0].Name = "z"
	assert.True(t, g.Allow("a"))
}
