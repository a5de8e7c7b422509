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
	lobby  waitq.Lobby[arrival]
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
		clock:   pace.NewClock(),
		alarm:   pace.NewAlarm(),
		closing: make(chan struct{}),
		done:    make(chan struct{}),
	}
	go g.answerAlarm()
	return g, nil
}

func (g *Gate) answerAlarm() {
	defer close(g.done)
	for {
		select {
		case <-g.closing:
			return
		case <-g.alarm.C():
			g.mu.Lock()
			g.serve(g.clock.Read())
			g.mu.Unlock()
		}
	}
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

// try reports whether a caller who joins the back of a tier is served at once.
// Unless the Gate is still calm afterwards, serve must follow.
func (g *Gate) try(tier int, m pace.Moment) (ok bool) {
	if g.calm && m.Slack == 0 {
		ok = g.sched.hasToken(tier, m.Now)
	} else {
		ok = g.grant(tier, m).tier == tier
	}
	if ok {
		g.charge(tier, m)
	}
	return ok
}

// serve grants what is due, and sets the alarm for what is not.
func (g *Gate) serve(m pace.Moment) {
	v := g.grant(nobody, m)
	wake := min(v.due, v.deadline)
	if v.tier != nobody {
		v.due, wake = m.Now, min(wake, g.lines[v.tier].backBy)
	}
	g.clock.Expect(v.due)
	g.alarm.Set(m.Now, wake)
}

// grant serves and sheds waiters until the scheduler has no token, or chooses a
// tier with nobody in line: the caller's, or one whose caller is on its way back.
func (g *Gate) grant(caller int, m pace.Moment) verdict {
	for {
		hold := g.catchingUp(m)
		g.calm = true
		for i := range g.lines {
			l := &g.lines[i]
			now := load{waiting: i == caller || hold && m.Now < l.backBy, oldest: arith.Never}
			if w := l.Front(); w != nil {
				now.waiting, now.oldest = true, w.Value.at
			}
			g.sched.setLoad(i, now, m)
			g.calm = g.calm && !now.waiting
		}
		v := g.sched.next(m.Now, 1, true)
		if v.tier == nobody || g.lines[v.tier].Len() == 0 {
			return v
		}
		l := &g.lines[v.tier]
		w := l.Front()
		l.stats.Waited += m.Now - w.Value.at
		if v.drop {
			l.stats.Dropped++
			w.Wake(sluice.ErrDropped)
		} else {
			g.charge(v.tier, m)
			l.backBy = m.Now + pace.HandOff
			w.Wake(nil)
		}
	}
}

// catchingUp reports that a late timer has left a small batch of tokens. A tier
// that was just served then counts as waiting, or a lone caller in a loop would get
// one token of each batch and see the rest of its share lent away. Beyond two
// hand-offs' worth, tokens are lent all the same, so none goes to waste.
func (g *Gate) catchingUp(m pace.Moment) bool {
	s := g.sched
	if m.Slack == 0 {
		return false
	}
	s.used.Advance(s.Total, m.Now, 0, m.Slack)
	small, _ := arith.MulDiv(int64(2*pace.HandOff), int64(s.Total.N), 0, int64(s.Total.Per))
	have := s.used.Tokens + int64(s.Burst)
	return 0 < have && have <= small
}

func (g *Gate) charge(tier int, m pace.Moment) {
	g.sched.start(tier, 1, m)
	g.lines[tier].stats.Admitted++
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
