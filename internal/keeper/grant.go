package keeper

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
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
	call   line.Call
	prices [6]int64 // spares call.Cost an allocation
	tried
}

// tried is the part of a charge that has no memory to use again.
type tried struct {
	owner   *Keeper
	request Request
	terms   *terms // under which it was priced
	calls   int64  // that it counts as
	waiting bool   // it is counted as Waiting

	started time.Duration
	round   retry.Round
	learned adapt.Call
	settled []int64 // what stands charged on each limit; nil before Settle
	kept    bool    // it stays in flight after the Grant has ended
}

var charges = sync.Pool{New: func() any { return new(charge) }} //nolint:gochecknoglobals // those in it hold no channel or timer

func newCharge(k *Keeper, r Request) *charge {
	c := charges.Get().(*charge)
	c.owner, c.request = k, r
	c.call.Caller, c.call.Tier, c.call.MaxWait = c, r.tier(), k.plan.maxWait
	if r.Lower {
		c.call.Headroom, c.call.Age = r.Headroom, r.Waited
	}
	return c
}

// Reprice implements line.Caller.
func (c *charge) Reprice() error {
	cost, err := c.owner.terms.price(c.prices[:0], c.request.Cost)
	if err != nil {
		return err
	}
	c.terms, c.call.Cost, c.calls = c.owner.terms, cost, 0
	if i := slices.Index(c.terms.units, Calls); i >= 0 {
		c.calls = cost[i]
	}
	return nil
}

// Start implements line.Caller.
func (c *charge) Start(m pace.Moment) {
	k := c.owner
	k.plan.totals.admitted.Add(1)
	if c.request.Retry {
		k.plan.totals.retried.Add(1)
	}
	c.endWait()
	k.noteStart(m, c.calls)
	k.feedback.start(c, m)
}

func (c *charge) beginWait() {
	c.waiting = true
	c.owner.plan.totals.waiting.Add(1)
}

func (c *charge) endWait() {
	if !c.waiting {
		return
	}
	c.waiting = false
	c.owner.plan.totals.waiting.Add(-1)
	if !c.request.Retry {
		c.owner.plan.totals.waited.Add(int64(c.call.Waited))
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
	for i, n := range g.call.Cost {
		if l := &g.terms.List[i]; g.terms.Roles[i] != line.InFlight && l.Refill(n) > w.Cost {
			w = Worth{l.Refill(n), l.Refill(l.Quota), l.Algorithm != reserve.TokenBucket}
		}
	}
	return w
}

// Return ends a call that was not made, and gives back all that it was charged.
func (g *Grant) Return() {
	k := g.keeper
	k.lock()
	defer k.unlock()
	k.line.Return(&g.call)
	k.noteReturn(g.calls)
	k.feedback.ignore(g.charge)
	g.release()
}

// Accepted ends a call that succeeded.
func (g *Grant) Accepted() { g.end(true, nil) }

// Ignore ends a call whose outcome says nothing of the limit.
func (g *Grant) Ignore() { g.end(false, nil) }

// end ends a call that was not refused, and adds 1 to the statistic, if there is one.
func (g *Grant) end(accepted bool, statistic *atomic.Uint64) {
	k := g.keeper
	k.lock()
	defer k.unlock()
	if statistic != nil {
		statistic.Add(1)
	}
	k.answered(g.charge, accepted)
	g.release()
}

// A Refusal describes a call that the upstream turned away.
type Refusal struct {
	After time.Duration // the time that the upstream named, or 0
	// Narrow says that it is about something narrower than the Keeper, such as one key of a
	// pool.Keyed. Nobody here is then paused. Wide says that it is about the Keeper's parent.
	Narrow, Wide bool
	// FreshWaiting says that a call is waiting for its first try where the Keeper cannot see it, in a pool's queue.
	FreshWaiting bool
	History      *adapt.History // of the call's earlier tries; may be nil
}

// Refused ends a call that the upstream turned away, and gives back every unit but Calls,
// unless it was settled.
func (g *Grant) Refused(r Refusal) adapt.Verdict {
	k := g.keeper
	k.lock()
	defer k.unlock()
	for i, unit := range g.terms.units {
		if unit != Calls && unit != "" && g.settled == nil {
			k.line.Correct(&g.call, i, -g.call.Cost[i])
		}
	}
	verdict := k.refused(g.charge, r)
	g.release()
	return verdict
}

// release is the last step of every ending. The mutex is held.
func (g *Grant) release() {
	k, c := g.keeper, g.charge
	g.charge = nil
	k.plan.totals.ended.Add(1)
	k.reportRate()
	if !c.kept {
		k.line.Release(&c.call)
		c.call.Reuse()
		c.tried = tried{}
		charges.Put(c)
	}
	k.line.Serve()
}

// KeepInFlight keeps the call in flight after the Grant has ended, until release is called,
// which may be repeated.
func (g *Grant) KeepInFlight() (release func()) {
	k, c := g.keeper, g.charge
	c.kept = true
	return func() {
		k.lock()
		defer k.unlock()
		k.line.Release(&c.call)
		k.line.Serve()
	}
}

// Settle corrects the charge to what the call really cost.
func (g *Grant) Settle(actual map[string]int) error {
	k := g.keeper
	k.lock()
	defer k.unlock()
	if g.charge == nil {
		return check.Invalid("ctx", "its call has returned, so it is too late to settle")
	}
	cost, err := g.terms.amounts(make([]int64, 0, len(g.prices)), actual)
	if err != nil {
		return err
	}
	if g.settled == nil {
		g.settled = slices.Clone(g.call.Cost)
	}
	_, statesCalls := actual[Calls]
	for i, n := range cost {
		if g.terms.units[i] != Calls || statesCalls { // a batch that was charged five calls has not become one
			g.settled[i] += k.line.Correct(&g.call, i, n-g.settled[i])
		}
	}
	k.line.Serve()
	return nil
}
