package httplimit

import (
	"container/list"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// The most requests held in one line, and by one Middleware.
const (
	maxLine = 1024
	maxHeld = 10_000
)

// lines are the held requests, lined up by what they wait for.
type lines struct {
	mu   sync.Mutex // guards every line too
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

// line passes a turn from member to member, in arrival order. Only those who have
// it ask the Store, so a thousand members poll it no more than one does.
type line struct {
	id      lineID
	leaders int       // the members who have the turn
	queue   list.List // the others, as *place
	cost    int64     // of all the members
	spare   int       // the least quota left after a leader of this turn was admitted, or unknown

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

// passTurn gives a turn that nobody has to the next in line, and to as many more
// as the spare quota covers: one at a time, a line would move no faster than round
// trips to the Store, whatever the rate.
func (l *line) passTurn() {
	if l.leaders > 0 {
		return
	}
	for l.queue.Len() > 0 {
		p := l.queue.Front().Value.(*place)
		if l.leaders > 0 && p.cost > l.spare {
			break
		}
		l.queue.Remove(p.queued)
		l.spare -= p.cost
		l.leaders++
		p.queued = nil
		close(p.turn)
	}
	l.spare = unknown
}

// putBehind refuses the charges for which others are already held. Otherwise a
// newcomer would take the quota that came due for them, just before they woke.
func (ls *lines) putBehind(cs charges) {
	for i := range cs {
		if c := &cs[i]; c.maxWait > 0 && c.rule.waiting.Load() > 0 && c.N <= c.Limit.Quota() {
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
	lines  *lines
	line   *line         // nil: in none
	queued *list.Element // nil once it has the turn
	turn   chan struct{} // closed when it gets the turn
	cost   int
	rule   *rule // the one that holds it, or did last
	since  time.Time
}

// await places p to wait for c, which was refused. It returns the channel on which
// p's turn comes, or nil if p already leads c's line. It does not join a line that
// is full, or too long to be served in the time left.
func (p *place) await(c *charge, left time.Duration) (turn <-chan struct{}, ok bool) {
	ls := p.lines
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if p.line != nil && p.line.id == c.lineID() && p.queued == nil {
		p.line.note(c)
		return nil, true
	}
	p.leave()

	l := ls.byID[c.lineID()]
	if l == nil {
		l = &line{id: c.lineID(), spare: unknown}
		l.note(c)
	} else {
		l.forecast(c)
	}
	if c.RetryAfter > left || l.leaders+l.queue.Len() == maxLine || ls.held == maxHeld {
		return nil, false
	}
	ls.byID[l.id] = l
	*p = place{lines: ls, line: l, queued: l.queue.PushBack(p), turn: make(chan struct{}), cost: c.N, rule: c.rule, since: time.Now()}
	p.tally(+1)
	l.passTurn()
	return p.turn, true
}

func (p *place) tally(n int) {
	p.lines.held += n
	p.line.cost += int64(n * p.cost)
	p.rule.waiting.Add(int64(n))
}

func (p *place) leave() {
	l := p.line
	if l == nil {
		return
	}
	p.rule.waited.Add(int64(time.Since(p.since)))
	p.tally(-1)
	if p.queued != nil {
		l.queue.Remove(p.queued)
	} else {
		l.leaders--
	}
	if l.passTurn(); l.leaders == 0 {
		delete(p.lines.byID, l.id)
	}
	p.line = nil
}

// chargeIn returns the one among cs that is for the count that p waits for, or nil.
func (p *place) chargeIn(cs charges) *charge {
	for i := range cs {
		if p.line != nil && cs[i].Key == p.line.id.key {
			return &cs[i]
		}
	}
	return nil
}

// finish gives up the place for good, with the charges as last decided.
func (p *place) finish(cs charges, dropped bool) {
	if dropped && p.rule != nil {
		p.rule.dropped.Add(1)
	}
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	if c := p.chargeIn(cs); c != nil && c.Allowed {
		p.line.note(c)
	}
	p.leave()
}
