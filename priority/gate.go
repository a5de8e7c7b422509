package priority

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// Gate shares a rate among tiers of callers, who bring their own goroutines. It
// starts full, owns one goroutine until Close, and is safe for concurrent use.
type Gate struct {
	mu     sync.Mutex
	sched  *scheduler
	lines  []line
	lobby  waitq.Pool[arrival]
	clock  pace.Clock
	alarm  pace.Alarm
	calm   bool // no tier counts as waiting
	closed bool

	closing, done chan struct{}
}

// line is one tier's blocked callers.
type line struct {
	waitq.Queue[arrival]
	backBy time.Duration // when the caller it last served should have returned
	stats  sluice.Stats
}

type arrival struct {
	tier int
	at   time.Duration
}

// NewGate returns a running Gate, which the caller must Close. A tier's Workers
// has no effect on it.
func NewGate(l Limits) (*Gate, error) {
	s, err := newScheduler(l)
	if err != nil {
		return nil, err
	}
	g := &Gate{
		sched:   s,
		lines:   make([]line, len(s.Tiers)),
		clock:   pace.NewClock(pace.Zero()),
		alarm:   pace.NewAlarm(),
		closing: make(chan struct{}),
		done:    make(chan struct{}),
	}
	go g.answerAlarm()
	return g, nil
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
	i, err := g.sched.find(tier)
	if err != nil {
		g.mu.Unlock()
		return err
	}
	l, m := &g.lines[i], g.clock.Read()
	switch {
	case g.closed:
		err = sluice.ErrClosed
	case g.try(i, m):
		l.backBy = m.Now + pace.HandOff
	case l.Len() >= g.sched.Tiers[i].Queue:
		l.stats.Refused++
		err = sluice.ErrFull
	default:
		w := g.lobby.Join(&l.Queue, arrival{i, m.Now})
		g.serve(m)
		return g.lobby.Wait(ctx, &g.mu, w, g.gaveUp)
	}
	if !g.calm {
		g.serve(m)
	}
	g.mu.Unlock()
	return err
}

func (g *Gate) gaveUp(a arrival) {
	m := g.clock.Read()
	g.lines[a.tier].stats.Waited += m.Now - a.at
	g.serve(m)
}

// Allow takes a token for the tier if there is one that no waiter would get
// first. It reports false for an unknown tier, and after Close.
func (g *Gate) Allow(tier string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	i, err := g.sched.find(tier)
	if err != nil {
		return false
	}
	m := g.clock.Read()
	ok := !g.closed && g.try(i, m)
	if !ok {
		g.lines[i].stats.Refused++
	}
	if !g.calm {
		g.serve(m)
	}
	return ok
}

// Tier returns one tier as a Limiter, such as for a pool.Config. Any error from
// a Limiter stops a pool, so leave MaxWait unset on a tier that paces one.
func (g *Gate) Tier(name string) (sluice.Limiter, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, err := g.sched.find(name); err != nil {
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
	m := g.clock.Read()
	defer g.serve(m)
	return g.sched.replan(l, m)
}

// Stats reports, for each tier, tokens granted as Admitted, ErrFull and false
// results of Allow as Refused, and the callers who blocked as Dropped, Waiting and
// Waited.
func (g *Gate) Stats() map[string]sluice.Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	stats := make(map[string]sluice.Stats, len(g.lines))
	for i := range g.lines {
		s := g.lines[i].stats
		s.Waiting, s.Waited = g.lines[i].Len(), arith.Total(s.Waited)
		stats[g.sched.Tiers[i].Name] = s
	}
	return stats
}

// Close wakes every waiter with [sluice.ErrClosed] and joins the Gate's
// goroutine. It may be called repeatedly and concurrently.
func (g *Gate) Close() {
	g.mu.Lock()
	if !g.closed {
		g.closed = true
		for i := range g.lines {
			g.lines[i].WakeAll(sluice.ErrClosed)
			g.lines[i].backBy = 0
		}
		g.serve(g.clock.Read())
		close(g.closing)
	}
	g.mu.Unlock()
	<-g.done
}
