package keeper

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
)

// A Grant is one call that has been charged. Exactly one of Return, Accepted, Ignore
// and Refused ends it. None of them blocks, or runs the user's code.
type Grant struct {
	*charge // nil once it has ended; guarded by the Keeper's mutex
	keeper  *Keeper
	parent  context.Context // of the call's context
	attempt int32           // of a call of Do; otherwise 0
	waited  bool
}

// A charge is the bulk of a Grant. It is used again when the Grant ends, which the
// Grant itself cannot be: its context may be kept for any time.
type charge struct {
	owner   *Keeper
	request Request
	terms   *terms // under which it was priced
	ticket  line.Ticket
	prices  [4]int64 // spares ticket.Cost an allocation
	sent    sent
	settled []settled // for each limit; nil before Settle

	dialing        bool // it is one of the firstDials
	dialed, hungUp bool // its connection was new, and is not kept
}

var charges = sync.Pool{New: func() any { return new(charge) }} //nolint:gochecknoglobals // it holds no channel or timer

// release is the last step of every ending. The mutex is held.
func (g *Grant) release() {
	g.endDial()
	g.keeper.feedback.alwaysDials = g.dialed && g.hungUp
	*g.charge = charge{}
	charges.Put(g.charge)
	g.charge = nil
}

// settled is how one charge stands after Settle.
type settled struct {
	charged    int64
	refundable int64 // what is left of the first charge: a debt cannot be refunded
}

// Reprice implements line.Caller.
func (c *charge) Reprice() error {
	room := c.prices[:0]
	if c.owner.counts == nil {
		room = nil // a Store's line may hold on to it
	}
	c.terms = c.owner.terms
	cost, err := c.terms.price(room, c.request.Cost)
	if err == nil {
		c.ticket.Cost = cost
	}
	return err
}

// Start implements line.Caller.
func (c *charge) Start(m pace.Moment) {
	c.owner.stats.Admitted++
	if c.request.Retry {
		c.owner.stats.Retried++
	}
	c.countWait()
	c.sent = c.owner.feedback.start(m)
}

func (c *charge) countWait() {
	if !c.request.Retry {
		c.owner.stats.Waited += c.ticket.Waited
	}
}

// Waited reports whether the limits had no room for the call at once.
func (g *Grant) Waited() bool { return g.waited }

// Worth is what a call comes to on the limit that takes longest to earn it.
type Worth struct {
	Cost   time.Duration // how long that limit takes to earn the call's cost,
	Whole  time.Duration // and to come back whole
	Window bool          // it is no bucket, and so grants its calls in lumps
}

// Worth returns the Worth of a Grant that has not ended. That of a nil Grant is zero.
func (g *Grant) Worth() (w Worth) {
	if g == nil {
		return w
	}
	for i, n := range g.ticket.Cost {
		if l := &g.terms.limits[i]; l.Refill(n) > w.Cost {
			w = Worth{l.Refill(n), l.Refill(l.Quota()), l.Algorithm != booking.TokenBucket}
		}
	}
	return w
}

// Return ends a call that was not made, and gives back all that it was charged.
func (g *Grant) Return() {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	defer g.release()
	k.feedback.unsent(&g.sent)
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
	if statistic != nil {
		*statistic++
	}
	if k.feedback.active() {
		k.feedback.answered(k.line.Now(), &g.sent, accepted)
		k.line.Serve()
	} else {
		k.feedback.answered(0, &g.sent, accepted) // nothing depends on the time, so spare the clock
	}
	g.release()
}

// A Refusal describes a call that the upstream turned away.
type Refusal struct {
	After time.Duration // the time that the upstream named, or 0
	// Narrow says that it is about something narrower than the Keeper, such as one key of a
	// pool.Keyed. Nobody here is then paused.
	Narrow bool
	// FreshWaiting says that a call is waiting for its first try where the Keeper cannot see it, in a pool's queue.
	FreshWaiting bool
	History      *adapt.History // of the call's earlier tries; may be nil
}

// Refused ends a call that the upstream turned away, and gives back every unit but Calls,
// unless it was settled.
func (g *Grant) Refused(r Refusal) adapt.Verdict {
	wait, pauseAll, item := r.After, !r.Narrow, r.History
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	defer g.release()
	for i, unit := range g.terms.units {
		if unit != Calls && g.settled == nil {
			k.line.Correct(&g.ticket, i, -g.ticket.Cost[i])
		}
	}
	wait = min(wait, k.plan.retry.Longest())
	if !pauseAll {
		wait = 0
	}
	now := k.line.Now()
	verdict := k.feedback.refused(now, &g.sent, wait, item)
	if pauseAll && wait <= 0 && k.feedback.learner == nil {
		wait = k.feedback.refusals.Refused(g.sent.round, k.terms.calls, r.FreshWaiting || k.line.Len() > 0)
	} else {
		k.feedback.refusals.Ended(g.sent.round)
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

// standing returns g.settled, which it makes on first use.
func (g *Grant) standing() []settled {
	if g.settled == nil {
		for _, n := range g.ticket.Cost {
			g.settled = append(g.settled, settled{n, n})
		}
	}
	return g.settled
}

// Settle corrects the charge to what the call really cost.
func (g *Grant) Settle(actual map[string]int) error {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if g.charge == nil {
		return check.Invalid("ctx", "its call has returned, so it is too late to settle")
	}
	var room [4]int64
	cost, err := g.terms.spread(room[:0], actual)
	if err != nil {
		return err
	}
	_, statesCalls := actual[Calls]
	for i, n := range cost {
		s := &g.standing()[i]
		if g.terms.units[i] == Calls && !statesCalls {
			continue // a batch that was charged five calls has not become one
		}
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
			return int(c.attempt)
		}
	}
	return c.parent.Value(key)
}

// String keeps fmt, and the contexts made from this one, from reading the Grant.
func (c *callContext) String() string { return "sluice call context" }
