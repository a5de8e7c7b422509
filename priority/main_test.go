package priority_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var (
	ctx    = context.Background()
	perSec = sluice.PerSecond
)

type (
	tier  = priority.Tier
	times = []time.Duration
)

// limits names the tiers "a", "b" and so on. A total of 0 leaves Total unset.
func limits(total int, tiers ...tier) priority.Limits {
	l := priority.Limits{Tiers: slices.Clone(tiers)}
	if total > 0 {
		l.Total = perSec(total)
	}
	for i := range l.Tiers {
		l.Tiers[i].Name = name(i)
	}
	return l
}

func name(i int) string { return string(rune('a' + i)) }

func between(lo, hi int) tier { return tier{Min: perSec(lo), Max: perSec(hi)} }

func upTo(hi int) tier { return tier{Max: perSec(hi)} }

// sleep lets d pass, and everything happen that is due by then.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// An item is one Submit or one Wait.
type item struct {
	tier          int
	arrived, left time.Duration
	fates         []error // nil for a start; there must be exactly one
}

func (it *item) started() bool { return len(it.fates) > 0 && it.fates[0] == nil }

// A rig drives a Dispatcher or a Gate alike, and records what becomes of each item.
type rig struct {
	sharer
	offer func(*item)
	stop  func()

	origin time.Time
	mu     sync.Mutex
	items  []*item
}

type sharer interface {
	SetLimits(priority.Limits) error
	Stats() map[string]sluice.Stats
}

// both runs f in a bubble, on a Dispatcher with workers to spare and on a Gate.
func both(t *testing.T, l priority.Limits, f func(*testing.T, *rig)) {
	t.Helper()
	bubble(t, "Dispatcher", func(t *testing.T) {
		r := &rig{origin: time.Now()}
		cfg := priority.Config[*item]{Limits: l, Workers: 4, OnDrop: func(_ string, it *item, why error) { r.settle(it, why) }}
		d := dispatch(t, cfg, func(_ context.Context, it *item) error {
			r.settle(it, nil)
			return nil
		})
		r.sharer = d
		r.offer = func(it *item) {
			if err := d.TrySubmit(ctx, name(it.tier), it); err != nil {
				r.settle(it, err)
			}
		}
		r.stop = func() {
			for _, todo := range d.Close() {
				for _, it := range todo {
					r.settle(it, sluice.ErrClosed)
				}
			}
		}
		f(t, r)
	})
	bubble(t, "Gate", func(t *testing.T) {
		g := gate(t, l)
		r := &rig{sharer: g, origin: time.Now(), stop: g.Close}
		r.offer = func(it *item) { go func() { r.settle(it, g.Wait(ctx, name(it.tier))) }() }
		f(t, r)
	})
}

func dispatch[T any](t *testing.T, cfg priority.Config[T], handle func(context.Context, T) error) *priority.Dispatcher[T] {
	t.Helper()
	d, err := priority.New(ctx, cfg, handle)
	require.NoError(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

func gate(t *testing.T, l priority.Limits) *priority.Gate {
	t.Helper()
	g, err := priority.NewGate(l)
	require.NoError(t, err)
	t.Cleanup(g.Close)
	return g
}

func (r *rig) settle(it *item, fate error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	it.left, it.fates = time.Since(r.origin), append(it.fates, fate)
}

// add offers n items to a tier, one after another.
func (r *rig) add(tier, n int) {
	for range n {
		it := &item{tier: tier, arrived: time.Since(r.origin)}
		r.items = append(r.items, it)
		r.offer(it)
		synctest.Wait()
	}
}

// met returns when the tier's items met a fate, in the order offered.
func (r *rig) met(tier int, fate error) (at times) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, it := range r.items {
		if it.tier == tier && slices.Contains(it.fates, fate) {
			at = append(at, it.left)
		}
	}
	return at
}

func (r *rig) starts(tier int) times { return r.met(tier, nil) }

// rates lets d pass, and returns the starts a second of the first n tiers.
func (r *rig) rates(n int, d time.Duration) []float64 {
	rates := make([]float64, n)
	for i := range rates {
		rates[i] = float64(len(r.starts(i)))
	}
	sleep(d)
	for i, before := range rates {
		rates[i] = (float64(len(r.starts(i))) - before) / d.Seconds()
	}
	return rates
}
