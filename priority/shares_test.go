package priority_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

var threeTiers = limits(100, between(50, 100), between(20, 60), between(5, 20))

func strict(l priority.Limits) priority.Limits {
	l.Strict = true
	return l
}

const idle = -1

// requireShares floods every tier that is not idle, and checks its starts a second.
func requireShares(t *testing.T, l priority.Limits, want []float64) {
	t.Helper()
	const span = 8
	both(t, l, func(t *testing.T, r *rig) {
		for i, rate := range want {
			if rate != idle {
				r.add(i, int(rate)*(span+2)+10)
			}
		}
		sleep(time.Second)
		for i, got := range r.rates(len(want), span*time.Second) {
			assert.InDelta(t, max(want[i], 0), got, 1.01/span, "tier %d of %v", i, want)
		}
	})
}

func TestShares(t *testing.T) {
	for name, c := range map[string]struct {
		limits priority.Limits
		want   []float64
	}{
		"all busy":                  {threeTiers, []float64{75, 20, 5}},
		"top idle":                  {threeTiers, []float64{idle, 60, 20}},
		"only the last":             {threeTiers, []float64{idle, idle, 20}},
		"only the first":            {threeTiers, []float64{100, idle, idle}},
		"no Min splits a tenth":     {limits(100, tier{}, tier{}), []float64{95, 5}},
		"a tenth of what Mins left": {limits(100, tier{Min: perSec(60)}, tier{}, tier{}), []float64{96, 2, 2}},
		"lent to the highest":       {limits(90, upTo(30), tier{}, tier{}), []float64{30, 57, 3}},
		"Strict starves":            {strict(limits(100, tier{}, tier{})), []float64{100, 0}},
		"Strict keeps a Min":        {strict(limits(100, tier{}, tier{}, tier{Min: perSec(10)})), []float64{90, 0, 10}},
		"Mins fill Total":           {limits(100, tier{Min: perSec(1)}, tier{Min: perSec(99)}), []float64{1, 99}},
		"a low Min equal to its Max": {
			limits(35, between(3, 3), between(3, 10), between(2, 6), between(11, 35), between(1, 3), between(1, 1), between(3, 4), between(11, 11)),
			[]float64{3, 3, 2, 11, 1, 1, 3, 11},
		},
	} {
		t.Run(name, func(t *testing.T) { requireShares(t, c.limits, c.want) })
	}
}

func TestMaxAloneGivesEachTierItsOwnLimit(t *testing.T) {
	cases := [][]int{{7}, {100, 20}, {20, 100}, {1, 1, 1, 30}, {30, 1, 1, 1}, {2, 70, 1, 2, 3, 3, 4}}
	random := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		rates := make([]int, 2+random.IntN(11))
		for i := range rates {
			rates[i] = 1 + random.IntN(1+random.IntN(40))
		}
		cases = append(cases, rates)
	}
	for _, rates := range cases {
		var tiers []tier
		var want []float64
		for _, rate := range rates {
			tiers, want = append(tiers, upTo(rate)), append(want, float64(rate))
		}
		t.Run(fmt.Sprint(rates), func(t *testing.T) { requireShares(t, limits(0, tiers...), want) })
	}
}

func TestMaxesWhoseSumIsNoExactRate(t *testing.T) {
	every := func(d time.Duration) tier { return tier{Max: sluice.Every(d)} }
	l := limits(0, every(100*ms+3), every(50*ms+17), every(25*ms+9), every(200*ms+1))
	requireShares(t, l, []float64{10, 20, 40, 5})
}

func TestUrgentItemTakesTheNextToken(t *testing.T) {
	for name, c := range map[string]struct {
		limits priority.Limits
		want   time.Duration
	}{
		"under a Total":          {limits(10, tier{}, tier{}), 300 * ms},
		"beside a large Min":     {limits(10, tier{}, tier{Min: perSec(9)}), 300 * ms},
		"with the lower Max":     {limits(0, upTo(1), upTo(9)), 322_222_223},
		"with the lower, Strict": {strict(limits(0, upTo(1), upTo(9))), 322_222_223},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, c.limits, func(t *testing.T, r *rig) {
				r.add(1, 100)
				sleep(250 * ms)
				r.add(0, 1)
				sleep(time.Second)
				assert.Equal(t, times{c.want}, r.starts(0))
			})
		})
	}
}

func TestShareIsLentAndTakenBack(t *testing.T) {
	both(t, threeTiers, func(t *testing.T, r *rig) {
		r.add(1, 300)
		r.add(2, 100)
		assert.InDeltaSlice(t, []float64{0, 60, 20}, r.rates(3, time.Second), 1)
		r.add(0, 75)
		assert.InDeltaSlice(t, []float64{75, 20, 5}, r.rates(3, time.Second), 1)
		assert.InDeltaSlice(t, []float64{0, 60, 20}, r.rates(3, time.Second), 1)
	})
}

func TestIdleTierSavesTwoTokensOfItsMin(t *testing.T) {
	both(t, strict(limits(10, tier{}, tier{Min: perSec(1)})), func(t *testing.T, r *rig) {
		r.add(0, 700)
		sleep(time.Minute)
		r.add(1, 20)
		sleep(1500 * ms)
		assert.Equal(t, times{60_100 * ms, 60_200 * ms, 61_100 * ms}, r.starts(1))
	})
}

func TestBurst(t *testing.T) {
	for name, c := range map[string]struct{ total, tier, want int }{
		"one by default":    {0, 0, 1},
		"a tier inherits":   {5, 0, 5},
		"a tier's is less":  {5, 2, 2},
		"Total's is a roof": {3, 9, 3},
	} {
		l := limits(10, tier{Max: perSec(1), Burst: c.tier})
		l.Burst = c.total
		t.Run(name, func(t *testing.T) {
			both(t, l, func(t *testing.T, r *rig) {
				sleep(time.Hour)
				r.add(0, 10)
				assert.Len(t, r.starts(0), c.want)
			})
		})
	}
}
