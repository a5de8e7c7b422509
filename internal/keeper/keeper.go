// Package keeper keeps to limits that somebody else enforces. A Keeper is the engine
// of a quota.Quota, and of each key of an httplimit.Transport.
//
// Waiting for the limits is package line's job. A Keeper adds units and costs (plan.go),
// what happens to a call once it has started (grant.go), what the upstream's answers
// teach (feedback.go, allowance.go), and retries (do.go).
package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/spin"
)

// ErrRetired is the error of a Keeper whose Retire has returned true.
var ErrRetired = errors.New("keeper: retired")

// Keeper keeps to the limits of one key. It is safe for concurrent use. While nobody
// waits it has no goroutine and no timer.
type Keeper struct {
	plan *Plan

	mu       spin.Mutex
	terms    *terms
	line     line.Line
	counts   *limit.Set // nil with a Store
	feedback feedback
	stats    sluice.Stats
	ended    error         // what Acquire returns after Close or Retire
	closing  chan struct{} // made for the first caller who sleeps outside the line
}

// Keeper returns a Keeper for a key of the Plan's Store.
func (p *Plan) Keeper(key string) *Keeper {
	k := &Keeper{plan: p, terms: p.terms}
	c := line.Config{Key: key, Limits: p.terms.limits, Gate: &k.feedback}
	if p.store != nil {
		c.Store = *p.store
	} else {
		k.counts = limit.NewSet(c.Limits)
		c.Supply = (*local)(k.counts)
	}
	k.line.Init(&k.mu.Mutex, c)
	if p.adaptive {
		k.feedback.learner = new(adapt.New(p.terms.calls, k.line.Now()))
	}
	return k
}

// NeedsCost reports whether a unit besides Calls is limited.
func (k *Keeper) NeedsCost() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.terms.oneCall == nil
}

// Request describes a call.
type Request struct {
	Cost  map[string]int // nil: one call
	Retry bool           // it was tried before, and goes ahead of those that were not

	// A Lower call never holds up one that is not, and leaves Headroom, a part of each limit,
	// unused. It may use a limit's Headroom once it has waited as long as that limit takes to
	// come back whole. Waited is how long it had been next to start before this request.
	Lower    bool
	Headroom float64
	Waited   time.Duration
}

// Holds reports whether a cost is valid, and fits when nothing is in use.
func (k *Keeper) Holds(cost map[string]int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, err := k.terms.price(nil, cost)
	return err == nil
}

// Drops reports whether a pause outlasts MaxWait, so that Acquire would fail at once.
func (k *Keeper) Drops() bool { return k.plan.maxWait > 0 && k.Paused() > k.plan.maxWait }

// WantsFresh reports whether a fresh call should go ahead of the retries, as [retry.Probe] says.
// A pool asks for one call at a time, so it has to make that choice itself.
func (k *Keeper) WantsFresh() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.feedback.refusals.WantsFresh()
}

// Acquire blocks until the call has been charged and may start. If it fails, nothing
// was charged. An error that is about the cost is a *CostError.
func (k *Keeper) Acquire(ctx context.Context, r Request) (*Grant, error) {
	tier := line.First
	if r.Lower {
		tier = line.Lower
	} else if r.Retry {
		tier = line.Again
	}
	return k.acquire(ctx, r, tier)
}

func (k *Keeper) acquire(ctx context.Context, r Request, tier line.Tier) (*Grant, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := charges.Get().(*charge)
	t := &c.ticket
	c.owner, c.request, t.Caller, t.Tier, t.Headroom = k, r, c, tier, r.Headroom
	t.Deadline, _ = ctx.Deadline()
	k.mu.Lock()
	err := k.ended
	if err == nil {
		err = c.Reprice()
	}
	if err != nil {
		k.mu.Unlock()
		return nil, err
	}
	if err := k.line.Wait(ctx, t); err != nil {
		return nil, c.failed(ctx, err)
	}
	return &Grant{charge: c, keeper: k, waited: t.Held}, nil
}

// failed counts a wait that ended in err, and returns the error for its caller.
func (c *charge) failed(ctx context.Context, err error) error {
	k, t := c.owner, &c.ticket
	ctxErr := ctx.Err()
	k.mu.Lock()
	defer k.mu.Unlock()
	c.countWait()
	switch {
	case ctxErr == nil && err == context.DeadlineExceeded: //nolint:errorlint // the line's own, not a Store's
		k.stats.Refused++
		return fmt.Errorf("sluice: calls are paused for another %v, which is past the deadline: %w", rounded(t.Obstacle.Pause), err)
	case err == ctxErr: //nolint:errorlint // as above
		return c.explain(err)
	}
	return err
}

// explain adds to the error of a context what the caller was waiting for.
func (c *charge) explain(err error) error {
	o, what := &c.ticket.Obstacle, "its turn"
	switch {
	case o.Pause > 0:
		what = fmt.Sprintf("a pause that lasts another %v", rounded(o.Pause))
	case o.Stopped:
		what = "a rate of 0 to be raised"
	case o.Failure != nil:
		return fmt.Errorf("sluice: %w, after waiting %v for a store that fails: %w", err, rounded(c.ticket.Waited), o.Failure)
	case o.Gate != "":
		what = o.Gate
	case o.Limit != nil && slices.Contains(c.terms.limits, *o.Limit):
		what = describe(o.Limit, c.terms.units[slices.Index(c.terms.limits, *o.Limit)])
	case c.owner.counts == nil:
		what = "the store's answer"
	}
	return fmt.Errorf("sluice: %w, after waiting %v for %s", err, rounded(c.ticket.Waited), what)
}

func rounded(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

// Pause lets nobody start for d, or for MaxPause if that is less.
func (k *Keeper) Pause(d time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pause(d)
}

func (k *Keeper) pause(d time.Duration) {
	if d > 0 {
		k.line.Pause(min(d, k.plan.retry.Longest()))
	}
}

// Paused returns what is left of the pause, as far as this process knows.
func (k *Keeper) Paused() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.line.Paused()
}

// SetLimits replaces the limits. With a rate of 0 it keeps the old ones, and so their
// counts, but lets nobody start.
func (k *Keeper) SetLimits(limits map[string][]sluice.Limit) error {
	t, err := k.plan.layOut(limits, sluice.Limit.Validate)
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.ended != nil:
		return k.ended
	case t.stopped:
		k.line.Stop()
		return nil
	case k.feedback.learner != nil && t.calls != k.terms.calls:
		k.feedback.learner.SetCeiling(t.calls)
	}
	k.terms = t
	k.line.SetLimits(t.limits)
	return nil
}

// Stats returns a snapshot. Only Do counts Completed and Failed.
func (k *Keeper) Stats() sluice.Stats {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.stats
	s.Waiting += k.line.Len()
	s.Running, s.Waited = k.feedback.flying, arith.Total(s.Waited)
	if k.feedback.learner != nil {
		s.Rate = k.feedback.learner.Rate()
	}
	return s
}

// Retire ends a Keeper that a new one could replace with nothing lost, and reports
// whether it did.
func (k *Keeper) Retire() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.line.Now()
	if k.ended == nil && !k.line.Busy() && k.line.Paused() == 0 && k.feedback.idle(now) && (k.counts == nil || k.counts.End() <= now) {
		k.ended = ErrRetired
	}
	return k.ended != nil
}

// Close fails waiting and later callers with sluice.ErrClosed, and returns when the
// Store has heard of all refunds and pauses, or has failed to. It may be called again.
func (k *Keeper) Close() {
	k.mu.Lock()
	if k.closing != nil && k.ended == nil {
		close(k.closing)
	}
	k.ended = sluice.ErrClosed
	k.line.Close()
	k.mu.Unlock()
	k.line.Join()
}
