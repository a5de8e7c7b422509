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
	cost    int64 // of all the members
	spare   int   // the least quota left after a member was admitted in this turn, or unknown

	last    sluice.Decision // what the Store last told a member,
	at      time.Time       // and when
	covered int64           // the cost that can be admitted after its RetryAfter
}

const unknown = -1

// note records what the Store has told a member.
func (l *line) note(c *charge) {
	l.last, l.at, l.covered = c.Decision, time.Now(), int64(c.N)
	if c.Allowed {
		l.covered = int64(c.Remaining)
		if l.spare == unknown || c.Remaining < l.spare {
			l.spare = c.Remaining
		}
	}
}

// forecast gives c the refusal that it would get at the back of the line. The
// wait is exact for a token bucket, and for a window the least that it can be.
func (l *line) forecast(c *charge) {
	var behind int64
	switch rate, cost := c.Limit.Rate, l.cost+int64(c.N); {
	case rate.N == 0:
	case c.Limit.Algorithm == sluice.TokenBucket:
		behind, _ = arith.MulDiv(max(cost-l.covered, 0), int64(rate.Per), 0, int64(rate.N))
	default:
		behind, _ = arith.MulDiv((cost-1)/int64(rate.N), int64(rate.Per), 0, 1)
	}
	shift := func(d time.Duration) time.Duration {
		return max(arith.Add(d, time.Duration(behind))-time.Since(l.at), 1)
	}
	c.Decision = sluice.Decision{RetryAfter: shift(l.last.RetryAfter), ResetAfter: shift(l.last.ResetAfter)}
}

// putBehind refuses the charges for which others are already held. Otherwise a
// newcomer would take the quota that came due for them, just before they woke.
func (ls *lines) putBehind(cs charges) {
	for i := range cs {
		if c := &cs[i]; c.maxWait > 0 && c.N <= c.quota() && c.rule.waiting.Load() > 0 {
			ls.mu.Lock()
			if l := ls.byID[c.lineID()]; l != nil {
				l.forecast(c)
				c.behind = true
			}
			ls.mu.Unlock()
		}
	}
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
		l = &line{id: c.lineID(), spare: unknown}
		l.note(c)
	} else if l.forecast(c); l.members == maxLine || c.RetryAfter > time.Until(deadline) {
		return false, false
	}
	if ls.held == maxHeld {
		return false, false
	}
	if ls.byID == nil {
		ls.byID = map[lineID]*line{}
	}
	ls.byID[l.id] = l
	p.line, p.cost, p.rule, p.since = l, int64(c.N), c.rule, time.Now()
	p.tally(+1)
	p.hasTurn = l.take(ctx, &ls.mu, c.N) == nil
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
	if p.hasTurn && p.line.pass(p.line.spare) {
		p.line.spare = unknown
	}
	if p.line.members == 0 {
		delete(p.lines.byID, p.line.id)
	}
	p.line, p.hasTurn = nil, false
}

// finish gives up the place for good, with the charges as last decided.
func (p *place) finish(cs charges, dropped bool) {
	if dropped && p.rule != nil {
		p.rule.dropped.Add(1)
	}
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	for i := range cs {
		if c := &cs[i]; c.Allowed && p.line != nil && p.line.id == c.lineID() {
			p.line.note(c)
		}
	}
	p.leave()
}
