package keeper

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/errs"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
)

// leastDelay is the least that Departed heeds. A goroutine may be that late to run at any
// rate, and a bucket that refills meanwhile would be charged twice.
const leastDelay = 5 * time.Millisecond

// A Grant is one call that has been charged. Exactly one of Return, Accepted, Ignore
// and Refused ends it. None of them blocks, or runs the user's code.
type Grant struct {
	keeper *Keeper
	cost   map[string]int
	terms  *terms // under which it was priced
	ticket line.Ticket
	prices [4]int64 // spares ticket.Cost an allocation

	retry   bool
	attempt int             // of a call of Do; otherwise 0
	parent  context.Context // of the call's context
	sent    sent
	settled []settled // for each limit; nil before Settle
	ended   bool
}

// settled is how one charge stands after Settle.
type settled struct {
	charged    int64
	refundable int64 // what is left of the first charge: a debt cannot be refunded
}

// caller is a Grant as its line sees it.
type caller Grant

func (c *caller) Reprice() (err error) {
	room := c.prices[:0]
	if c.terms != nil {
		room = nil // the line may still hold the old price
	}
	c.terms = c.keeper.terms
	cost, err := c.terms.price(room, c.cost)
	if err == nil {
		c.ticket.Cost = cost
	}
	return err
}

func (c *caller) Start(m pace.Moment) {
	if c.keeper.stats.Admitted++; c.retry {
		c.keeper.stats.Retried++
	}
	(*Grant)(c).countWait()
	c.sent = c.keeper.feedback.start(m)
}

func (g *Grant) countWait() {
	if !g.retry {
		g.keeper.stats.Waited += g.ticket.Waited
	}
}

// Waited reports whether the limits had no room for the call at once.
func (g *Grant) Waited() bool { return g.ticket.Held }

// Return ends a call that was not made, and gives back all that it was charged.
func (g *Grant) Return() {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	g.ended = true
	k.feedback.unsent(k.line.Now(), &g.sent)
	k.line.Return(&g.ticket)
}

// Accepted ends a call that succeeded.
func (g *Grant) Accepted() { g.end(true, nil) }

// Ignore ends a call whose outcome says nothing of the limit.
func (g *Grant) Ignore() { g.end(false, nil) }

// end ends a call that was not refused, and adds 1 to the statistic, if there is one.
func (g *Grant) end(accepted bool, statistic *uint64) {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if g.ended = true; statistic != nil {
		*statistic++
	}
	var now time.Duration
	matters := k.feedback.active() // otherwise, spare the clock and the line
	if matters {
		now = k.line.Now()
	}
	if k.feedback.answered(now, &g.sent, accepted); matters {
		k.line.Serve()
	}
}

// Refused ends a call that the upstream turned away, and gives back every unit but Calls,
// unless it was settled. wait is the time that the upstream named, or 0. Without pauseAll
// the refusal is about something narrower than the Keeper, and nobody here waits for it.
// item may be nil.
func (g *Grant) Refused(wait time.Duration, pauseAll bool, item *adapt.History) adapt.Verdict {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	g.ended = true
	for i, unit := range g.terms.units {
		if unit != Calls && g.settled == nil {
			k.line.Correct(&g.ticket, i, -g.ticket.Cost[i])
		}
	}
	if wait = min(wait, k.plan.retry.Longest()); !pauseAll {
		wait = 0
	}
	now := k.line.Now()
	verdict := k.feedback.refused(now, &g.sent, wait, item)
	if pauseAll && wait <= 0 && k.feedback.learner == nil {
		wait = k.feedback.guessPause(now, &g.sent, k.terms.calls)
	}
	k.pause(wait)
	k.line.Serve()
	return verdict
}

// Remaining notes, before the Grant ends, that its response said that n calls are left
// until reset has passed. No more than that start until then, those in flight included.
// Call it once for each count that the response names.
func (g *Grant) Remaining(n int, reset time.Duration) {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	f, reset := &k.feedback, min(reset, k.plan.retry.Longest())
	if reset > 0 {
		f.allowances.report(g.sent.number, f.started, min(max(n, 0), math.MaxInt-1), arith.Add(k.line.Now(), reset))
	}
	if n <= 0 {
		k.pause(reset)
	}
}

// Departed notes that the call leaves only now, as after a dial. Where that has used up
// much of a limit's Margin, the charge is moved to now, and can no longer be refunded.
func (g *Grant) Departed() {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	delay := k.line.Now() - g.sent.at
	if g.ended || delay < leastDelay {
		return
	}
	for i, l := range g.terms.limits {
		if l.Margin > 0 && delay > l.Margin/2 {
			s := &g.charges()[i]
			k.line.Correct(&g.ticket, i, -s.refundable)
			k.line.Correct(&g.ticket, i, s.refundable)
			s.refundable = 0
		}
	}
	k.line.Serve()
}

func (g *Grant) charges() []settled {
	if g.settled == nil {
		for _, n := range g.ticket.Cost {
			g.settled = append(g.settled, settled{n, n})
		}
	}
	return g.settled
}

// Settle corrects the charge to what the call really cost.
func (g *Grant) Settle(actual map[string]int) error {
	var room [4]int64
	cost, err := g.terms.spread(room[:0], actual)
	if err != nil {
		return err
	}
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if g.ended {
		return errs.Invalid("ctx", "its call has returned, so it is too late to settle")
	}
	for i, n := range cost {
		s := &g.charges()[i]
		change := max(n-s.charged, -s.refundable)
		s.charged, s.refundable = s.charged+change, s.refundable+min(change, 0)
		k.line.Correct(&g.ticket, i, change)
	}
	k.line.Serve()
	return nil
}

// Context returns ctx with the Grant in it, for the call. Call it at most once.
func (g *Grant) Context(ctx context.Context) context.Context {
	g.parent = ctx
	return (*callContext)(g)
}

// From returns the Grant of the innermost call that ctx belongs to, or nil.
func From(ctx context.Context) *Grant {
	g, _ := ctx.Value(grantKey{}).(*Grant)
	return g
}

type grantKey struct{}

// callContext is a Grant as its call's context, which saves an allocation.
type callContext Grant

func (c *callContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *callContext) Done() <-chan struct{}       { return c.parent.Done() }
func (c *callContext) Err() error                  { return c.parent.Err() }

func (c *callContext) Value(key any) any {
	switch key.(type) {
	case grantKey:
		return (*Grant)(c)
	case retry.AttemptKey:
		if c.attempt > 0 {
			return c.attempt
		}
	}
	return c.parent.Value(key)
}

// String keeps fmt, and the contexts made from this one, from reading the Grant.
func (c *callContext) String() string { return "sluice call context" }
