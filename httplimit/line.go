package httplimit

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// The most requests held for one key, and by one Middleware.
const (
	maxLine = 1024
	maxHeld = 10_000
)

// lines are the held requests, lined up by what they wait for.
type lines struct {
	mu   turnLock
	byID map[lineID]*line
	held int
}

// lineID includes the limit, so that a request with a looser one, from LimitFor,
// does not wait behind those with a tighter one.
type lineID struct {
	key   string
	limit sluice.Limit
}

func (c *charge) lineID() lineID { return lineID{c.Key, c.Limit} }

type line struct {
	turn
	id      lineID
	members int
	cost    int64           // of all the members
	first   int64           // the cost of the one who has the turn
	refusal sluice.Decision // what the Store last told that one,
	at      time.Time       // and when
}

func (l *line) note(c *charge) { l.first, l.refusal, l.at = int64(c.N), c.Decision, time.Now() }

// forecast gives c the refusal that it would get at the back of the line. The
// wait is exact for a token bucket, and for a window the least that it can be.
func (l *line) forecast(c *charge) {
	var behind int64
	switch rate, cost := c.Limit.Rate, l.cost+int64(c.N); {
	case rate.N == 0:
	case c.Limit.Algorithm == sluice.TokenBucket:
		behind, _ = arith.MulDiv(max(cost-l.first, 0), int64(rate.Per), 0, int64(rate.N))
	default:
		behind, _ = arith.MulDiv((cost-1)/int64(rate.N), int64(rate.Per), 0, 1)
	}
	shift := func(d time.Duration) time.Duration {
		return max(arith.Add(d, time.Duration(behind))-time.Since(l.at), 1)
	}
	c.Decision = sluice.Decision{RetryAfter: shift(l.refusal.RetryAfter), ResetAfter: shift(l.refusal.ResetAfter)}
}

// ahead reports whether others are already held for one of the charges, and if
// so refuses it. Were a newcomer to ask the Store, it would take the quota that
// came due for them in the moment before the first of them woke.
func (ls *lines) ahead(cs charges) (found bool) {
	for i := range cs {
		if c := &cs[i]; c.maxWait > 0 && c.N <= c.quota() && c.rule.waiting.Load() > 0 {
			ls.mu.Lock()
			if l := ls.byID[c.lineID()]; l != nil {
				l.forecast(c)
				found = true
			}
			ls.mu.Unlock()
		}
	}
	return found
}

// place is one held request's place in a line.
type place struct {
	lines   *lines
	line    *line // nil: in none
	hasTurn bool
	cost    int64
	rule    *rule // the one that holds it, or did last
	since   time.Time
}

// leads reports whether p has the turn in c's line, and if so notes c's refusal.
func (p *place) leads(c *charge) bool {
	if !p.hasTurn || p.line.id != c.lineID() {
		return false
	}
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	p.line.note(c)
	return true
}

// join moves p to the back of c's line and waits for the turn, until the deadline
// or the end of ctx. It does not join a line that is full, or too long to be
// served in time.
func (p *place) join(ctx context.Context, c *charge, deadline time.Time) (joined, hasTurn bool) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	ls := p.lines
	ls.mu.Lock()
	defer ls.mu.Unlock()
	p.leave()

	l := ls.byID[c.lineID()]
	if l == nil {
		l = &line{id: c.lineID()}
		l.note(c)
	} else {
		l.forecast(c)
	}
	if ls.held == maxHeld || l.members == maxLine || c.RetryAfter > time.Until(deadline) {
		return false, false
	}
	if ls.byID == nil {
		ls.byID = map[lineID]*line{}
	}
	ls.byID[l.id] = l
	p.line, p.cost, p.rule, p.since = l, int64(c.N), c.rule, time.Now()
	p.tally(+1)
	p.hasTurn = l.take(ctx, &ls.mu) == nil
	return true, p.hasTurn
}

func (p *place) tally(n int) {
	p.lines.held += n
	p.line.members += n
	p.line.cost += int64(n) * p.cost
	p.rule.waiting.Add(int64(n))
}

func (p *place) leave() {
	if p.line == nil {
		return
	}
	p.rule.waited.Add(int64(time.Since(p.since)))
	p.tally(-1)
	if p.hasTurn {
		p.line.pass()
	}
	if p.line.members == 0 {
		delete(p.lines.byID, p.line.id)
	}
	p.line, p.hasTurn = nil, false
}

// finish gives up the place for good.
func (p *place) finish(dropped bool) {
	if dropped && p.rule != nil {
		p.rule.dropped.Add(1)
	}
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	p.leave()
}
