package priority

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// Gate shares a rate among tiers of callers, who bring their own goroutines. It
// starts full, and is safe for concurrent use.
type Gate struct {
	mu     sync.Mutex
	loop   admit.Blocking[arrival]
	tiers  gateTiers
	closed bool
}

// gateTier is one tier's blocked callers.
type gateTier struct {
	waitq.Queue[arrival]
	backBy time.Duration // when the caller it last served should have returned
	stats  sluice.Stats
}

type arrival struct {
	tier int
	at   time.Duration
}

// NewGate returns a Gate, which the caller must Close. A tier's Workers has no
// effect on it.
func NewGate(l Limits) (*Gate, error) {
	s, err := newScheduler(l, false)
	if err != nil {
		return nil, err
	}
	g := &Gate{tiers: gateTiers{sched: s, newcomer: nobody, all: make([]gateTier, len(s.Tiers))}}
	g.loop.Init(&g.mu, &g.tiers)
	g.setRate()
	return g, nil
}

// setRate must follow each change of Total.
func (g *Gate) setRate() {
	total := g.tiers.sched.Total
	g.loop.SetRate(total)
	g.tiers.smallUpTo = arith.Earned(total, 2*pace.HandOff)
}

// Wait blocks until the tier is granted a token. It fails, having used none, with
// ctx's error, [sluice.ErrFull] if Queue callers are waiting already,
// [sluice.ErrDropped] after MaxWait, [sluice.ErrClosed] or, for an unknown tier,
// [sluice.ErrInvalid].
func (g *Gate) Wait(ctx context.Context, tier string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	g.mu.Lock()
	i, err := g.tiers.sched.find(tier)
	if err != nil {
		g.mu.Unlock()
		return err
	}
	t, m := &g.tiers.all[i], g.loop.Read()
	switch {
	case g.closed:
		err = sluice.ErrClosed
	case g.try(i):
		t.backBy = m.Now + pace.HandOff
	case t.Len() >= g.tiers.sched.Tiers[i].Queue:
		t.stats.Refused++
		err = sluice.ErrFull
	default:
		g.tiers.nobodyWaits = false
		return g.loop.Wait(ctx, &t.Queue, arrival{i, m.Now})
	}
	g.mu.Unlock()
	return err
}

// try charges a caller who joins the back of a tier, if it would be served at once.
func (g *Gate) try(tier int) bool {
	t, m := &g.tiers, g.loop.Last()
	if t.nobodyWaits && m.Late == 0 {
		ok := t.sched.hasToken(tier, m.Now)
		if ok {
			t.charge(tier, m)
		}
		return ok
	}
	if t.continuesRun(tier, m) {
		return true
	}
	t.newcomer = tier // Next charges it, and resets this, if its turn comes now
	g.loop.Serve()
	if t.newcomer == nobody {
		return true
	}
	t.newcomer = nobody
	g.loop.Serve() // so that the scheduler and the alarm forget it
	return false
}

// Allow takes a token for the tier if there is one that no waiter would get
// first. It reports false for an unknown tier, and after Close.
func (g *Gate) Allow(tier string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	i, err := g.tiers.sched.find(tier)
	if err != nil {
		return false
	}
	g.loop.Read()
	ok := !g.closed && g.try(i)
	if !ok {
		g.tiers.all[i].stats.Refused++
	}
	return ok
}

// Tier returns one tier as a Limiter, such as for a pool.Config. Any error from
// a Limiter stops a pool, so leave MaxWait unset on a tier that paces one.
func (g *Gate) Tier(name string) (sluice.Limiter, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.tiers.sched.find(name); err != nil {
		return nil, err
	}
	return tierLimiter{g, name}, nil
}

type tierLimiter struct {
	gate *Gate
	name string
}

func (t tierLimiter) Wait(ctx context.Context) error { return t.gate.Wait(ctx, t.name) }

// SetLimits changes the limits as [Dispatcher.SetLimits] does.
func (g *Gate) SetLimits(l Limits) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return sluice.ErrClosed
	}
	err := g.tiers.sched.replan(l, g.loop.Read())
	g.setRate()
	g.loop.Serve()
	return err
}

// Stats reports, for each tier, tokens granted as Admitted, ErrFull and false
// results of Allow as Refused, and the callers who blocked as Dropped, Waiting and
// Waited.
func (g *Gate) Stats() map[string]sluice.Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	stats := make(map[string]sluice.Stats, len(g.tiers.all))
	for i := range g.tiers.all {
		s := g.tiers.all[i].stats
		s.Waiting, s.Waited = g.tiers.all[i].Len(), arith.Total(s.Waited)
		stats[g.tiers.sched.Tiers[i].Name] = s
	}
	return stats
}

// Close wakes every waiter with [sluice.ErrClosed]. It may be called repeatedly and
// concurrently.
func (g *Gate) Close() {
	g.mu.Lock()
	g.closed = true
	for i := range g.tiers.all {
		g.tiers.all[i].WakeAll(sluice.ErrClosed)
		g.tiers.all[i].backBy = 0
	}
	g.loop.Serve()
	g.mu.Unlock()
	g.loop.Join()
}
