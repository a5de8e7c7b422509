package priority_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
)

// loop has so many callers of each tier wait on g again and again. The function
// that it returns closes g and joins them.
func loop(g *priority.Gate, callers ...int) (stop func()) {
	var wg sync.WaitGroup
	for i, n := range callers {
		for range n {
			wg.Go(func() {
				for err := error(nil); err == nil; {
					err = g.Wait(ctx, name(i))
				}
			})
		}
	}
	return func() {
		g.Close()
		wg.Wait()
	}
}

func TestLoneCallersGetTheirShares(t *testing.T) {
	for label, c := range map[string]struct {
		limits  priority.Limits
		callers []int
		want    []float64
	}{
		"all busy":    {threeTiers, []int{1, 1, 1}, []float64{75, 20, 5}},
		"outnumbered": {threeTiers, []int{1, 20, 20}, []float64{75, 20, 5}},
		"top idle":    {threeTiers, []int{0, 1, 1}, []float64{0, 60, 20}},
		"Max alone":   {limits(0, upTo(1), upTo(1), upTo(2), upTo(30)), []int{1, 1, 1, 1}, []float64{1, 1, 2, 30}},
	} {
		bubble(t, label, func(t *testing.T) {
			g := gate(t, c.limits)
			defer loop(g, c.callers...)()
			sleep(20 * time.Second)
			for i, want := range c.want {
				assert.InDelta(t, 20*want, g.Stats()[name(i)].Admitted, 3, "tier %d", i)
			}
		})
	}
}

func TestCancelledWaitsCostNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, begin := gate(t, limits(10, tier{}, tier{})), time.Now()
		require.True(t, g.Allow("a"))
		brief, cancel := context.WithTimeout(ctx, 50*ms)
		defer cancel()
		for range 100 {
			go func() { assert.ErrorIs(t, g.Wait(brief, "a"), context.DeadlineExceeded) }()
		}
		sleep(50 * ms)
		require.NoError(t, g.Wait(ctx, "b"))
		assert.Equal(t, 100*ms, time.Since(begin))
		assert.Equal(t, map[string]sluice.Stats{
			"a": {Admitted: 1, Waited: 5 * time.Second},
			"b": {Admitted: 1, Waited: 50 * ms},
		}, g.Stats())
	})
}

func TestDeadContextAlwaysLoses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gate(t, withBurst(limits(1, tier{}), 10))
		dead, cancel := context.WithCancel(ctx)
		cancel()
		for range 1000 {
			require.ErrorIs(t, g.Wait(dead, "a"), context.Canceled)
		}
		for i := range 12 {
			assert.Equal(t, i < 10, g.Allow("a"))
		}
		assert.Equal(t, sluice.Stats{Admitted: 10, Refused: 2}, g.Stats()["a"])
	})
}

func TestAllowAmongWaiters(t *testing.T) {
	for label, c := range map[string]struct {
		limits priority.Limits
		waiter int
		want   int // of 100 calls for tier b, one at each token of Total
	}{
		"behind its own tier":      {limits(100, tier{}, tier{}), 1, 0},
		"behind a higher tier":     {strict(limits(100, tier{}, tier{})), 0, 0},
		"past a tier at its Max":   {limits(100, upTo(1), tier{}), 0, 99},
		"and never past its own":   {limits(100, upTo(1), upTo(10)), 0, 10},
		"though they are its peer": {limits(100, tier{}, upTo(10)), 1, 0},
	} {
		bubble(t, label, func(t *testing.T) {
			g, callers := gate(t, c.limits), []int{0, 0}
			callers[c.waiter] = 3
			defer loop(g, callers...)()
			sleep(0)
			allowed := 0
			for range 100 {
				time.Sleep(10 * ms) // to race the Gate's own timer
				if g.Allow("b") {
					allowed++
				}
			}
			assert.Equal(t, c.want, allowed)
		})
	}
}

func TestCloseWakesEveryWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gate(t, withTotal(limits(0, tier{}, tier{}), sluice.PerHour(1)))
		require.True(t, g.Allow("a"))
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() { assert.ErrorIs(t, g.Wait(ctx, name(i%2)), sluice.ErrClosed) })
		}
		sleep(0)
		wg.Go(g.Close)
		wg.Go(g.Close)
		wg.Wait()
		sleep(2 * time.Hour)
		require.ErrorIs(t, g.Wait(ctx, "a"), sluice.ErrClosed)
		assert.False(t, g.Allow("a"))
		assert.Equal(t, sluice.Stats{}, g.Stats()["b"])
	})
}

func TestTierLimitsAPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gate(t, threeTiers)
		var pools []*pool.Pool[time.Duration]
		for i := range 3 {
			limiter, err := g.Tier(name(i))
			require.NoError(t, err)
			p, err := pool.New(ctx, pool.Config{Workers: 8, Limiter: limiter}, work)
			require.NoError(t, err)
			defer p.Close()
			for range 1000 {
				require.NoError(t, p.Submit(ctx, 25*ms))
			}
			pools = append(pools, p)
		}
		sleep(10 * time.Second)
		g.Close()
		for i, want := range []float64{750, 200, 50} {
			require.ErrorIs(t, pools[i].Drain(ctx), sluice.ErrClosed)
			assert.InDelta(t, want, pools[i].Stats().Completed, 4)
		}
	})
}
