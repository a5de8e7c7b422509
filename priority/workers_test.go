package priority_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

// work takes d, unless ctx ends first.
func work(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func submit[T any](t *testing.T, d *priority.Dispatcher[T], tier string, items ...T) {
	t.Helper()
	for _, it := range items {
		require.NoError(t, d.Submit(ctx, tier, it))
		sleep(0)
	}
}

// flood keeps each tier backlogged with items that take so long, and returns how
// many each has started once n are done. A tier whose items take idle has none.
func flood(t *testing.T, l priority.Limits, workers int, takes times, n int) (starts []float64, sum float64) {
	var d *priority.Dispatcher[int]
	d = dispatch(t, priority.Config[int]{Limits: l, Workers: workers}, func(ctx context.Context, i int) error {
		if err := work(ctx, takes[i]); err != nil {
			return err
		}
		return d.Submit(ctx, name(i), i)
	})
	for i := range takes {
		for j := 0; j <= workers && takes[i] != idle; j++ {
			submit(t, d, name(i), i)
		}
	}
	for step := time.Second; sum < float64(n); step += step / 4 {
		sleep(step)
		starts, sum = nil, 0
		for i := range takes {
			s := d.Stats()[name(i)]
			starts = append(starts, float64(s.Completed)+float64(s.Running))
			sum += starts[i]
		}
	}
	return starts, sum
}

func TestMinIsAShareOfTheStartsWhenWorkersAreShort(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		limits priority.Limits
		takes  times
		want   []float64 // percent
	}{
		"stated Mins":   {threeTiers, times{s, s, s}, []float64{75, 20, 5}},
		"slow top":      {threeTiers, times{9 * s, s, s}, []float64{75, 20, 5}},
		"top idle":      {threeTiers, times{idle, s, s}, []float64{0, 95, 5}},
		"default share": {limits(100, make([]tier, 4)...), times{s, s, s, s}, []float64{92.5, 2.5, 2.5, 2.5}},
		"Max alone":     {limits(0, upTo(90), upTo(10)), times{s, s}, []float64{95, 5}},
		"Strict":        {strict(limits(100, tier{}, tier{})), times{s, s}, []float64{100, 0}},
	} {
		for _, workers := range []int{1, 2, 5} {
			bubble(t, fmt.Sprint(name, "/", workers), func(t *testing.T) {
				starts, sum := flood(t, c.limits, workers, c.takes, 1000)
				for i, n := range starts {
					assert.InDelta(t, c.want[i], 100*n/sum, 1, "tier %d of %v", i, starts)
				}
			})
		}
	}
}

// Handlers are not interrupted, so slow ones can keep a tier from its exact share
// of the starts. Half of it tells that from starving.
func TestNothingStarvesWhenWorkersAreShort(t *testing.T) {
	for seed := range uint64(60) {
		bubble(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			tiers := make([]tier, 3+random.IntN(3))
			takes := make(times, len(tiers))
			for i := range tiers {
				tiers[i] = tier{Min: perSec(5 + random.IntN(15)), Workers: random.IntN(3)}
				takes[i] = []time.Duration{ms, 10 * ms, 100 * ms, time.Second}[random.IntN(4)]
			}
			workers, begin := 1+random.IntN(4), time.Now()
			starts, sum := flood(t, limits(100, tiers...), workers, takes, 1000)
			// What one worker would start if every tier had just its Min of the starts.
			var round time.Duration
			for i, c := range tiers {
				round += time.Duration(c.Min.N) * takes[i]
			}
			for i, c := range tiers {
				fair := float64(c.Min.N) * min(sum/100, time.Since(begin).Seconds()/round.Seconds())
				assert.GreaterOrEqual(t, starts[i], fair/2-1, "tier %d: %d workers, %+v, takes %v, starts %v", i, workers, tiers, takes, starts)
			}
		})
	}
}

func running[T any](d *priority.Dispatcher[T]) (n []int) {
	stats := d.Stats()
	for i := range len(stats) {
		n = append(n, stats[name(i)].Running)
	}
	return n
}

func TestWhoHoldsTheWorkers(t *testing.T) {
	for name, c := range map[string]struct {
		tiers        []tier
		workers      int
		offer, wants []int // the lowest tier's items come first
	}{
		"one is left for the top":     {make([]tier, 2), 4, []int{0, 10}, []int{0, 3}},
		"by the lower tiers together": {make([]tier, 3), 4, []int{0, 10, 1}, []int{0, 2, 1}},
		"the top takes it":            {make([]tier, 2), 4, []int{10, 10}, []int{1, 3}},
		"the top may take all":        {make([]tier, 2), 4, []int{10, 0}, []int{4, 0}},
		"a lone worker is shared":     {make([]tier, 2), 1, []int{0, 10}, []int{0, 1}},
		"a lone tier takes all":       {make([]tier, 1), 4, []int{10}, []int{4}},
		"each tier's Workers":         {[]tier{{Workers: 2}, {}, {Workers: 1}}, 9, []int{10, 3, 10}, []int{2, 3, 1}},
	} {
		bubble(t, name, func(t *testing.T) {
			l := limits(10, c.tiers...)
			d := dispatch(t, priority.Config[time.Duration]{Limits: l, Workers: c.workers}, work)
			for i, n := range slices.Backward(c.offer) {
				for range n {
					submit(t, d, l.Tiers[i].Name, time.Minute)
				}
				sleep(time.Second)
			}
			assert.Equal(t, c.wants, running(d))
		})
	}
}

func TestUrgentItemStartsWhileBulkIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dispatch(t, priority.Config[time.Duration]{Limits: limits(10, tier{}, tier{}), Workers: 4}, work)
		submit(t, d, "b", slices.Repeat(times{time.Minute}, 10)...)
		sleep(time.Second)
		submit(t, d, "a", 0)
		sleep(time.Second)
		assert.Equal(t, sluice.Stats{Admitted: 1, Completed: 1}, d.Stats()["a"])
	})
}

func TestWorkersChangeWhileItemsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dispatch(t, priority.Config[time.Duration]{Limits: limits(10, tier{}, tier{Workers: 4}), Workers: 2}, work)
		submit(t, d, "b", slices.Repeat(times{time.Minute}, 20)...)
		sleep(10 * time.Second)

		require.NoError(t, d.SetWorkers(7))
		for want := 2; want <= 4; want++ {
			sleep(50 * ms)
			assert.Equal(t, []int{0, want}, running(d), "a stall on workers bunches no starts")
			sleep(50*ms - 1)
		}
		sleep(time.Second)
		assert.Equal(t, []int{0, 4}, running(d))

		require.NoError(t, d.SetLimits(limits(10, tier{}, tier{})))
		sleep(time.Second)
		assert.Equal(t, []int{0, 6}, running(d))

		require.NoError(t, d.SetWorkers(3))
		sleep(time.Minute)
		assert.Equal(t, []int{0, 2}, running(d))
	})
}
