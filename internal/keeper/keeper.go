// Package keeper keeps to limits that somebody else enforces. A Keeper is the engine of a
// quota.Quota, and of each host and route of an httplimit.Transport.
//
// Waiting for the limits is package line's job. A Keeper adds:
//
//	terms.go     units and costs, and the bucket that spreads calls evenly
//	family.go    parents and children
//	grant.go     what happens to a call once it has started
//	feedback.go  what the upstream's answers teach, with hint.go
//	bunching.go  keeping calls apart that a late timer or a slow dial has bunched
//	do.go        retries
package keeper

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// ErrRetired is the error of a Keeper whose Retire has returned true.
var ErrRetired = errors.New("keeper: retired")

// Keeper keeps to the limits of one key. It is safe for concurrent use. While nobody
// waits it has no goroutine, and no timer but to renew calls in flight.
type Keeper struct {
	plan   *Plan
	family *family // has the mutex
	parent *Keeper
	scope  reserve.Scope // its Name begins the names of the Keeper's counts

	children map[*Keeper]struct{}
	own      *terms        // as they were stated
	terms    *terms        // on the Keeper's counts, and with those of its ancestors
	binding  limit.Binding // of terms, if the family's counts are private
	line     line.Line
	feedback feedback
	starts   []schedule // see bunching.go
	leaving  *departures
	ended    error         // what Acquire returns after Close or Retire
	closing  chan struct{} // made for the first caller who sleeps outside the line
}

// Keeper returns a Keeper for a key of the Plan's Store.
func (p *Plan) Keeper(key string) *Keeper {
	k := &Keeper{plan: p, family: &family{store: p.store, clock: pace.Unix()}, scope: reserve.Scope{Key: key}}
	k.init()
	return k
}

func (k *Keeper) init() {
	k.setOwn(k.plan.terms)
	k.join()
	var scopes []reserve.Scope
	for a := k; a != nil; a = a.parent {
		scopes = append(scopes, a.scope)
	}
	k.line.Init(k.mu(), line.Config{
		Store: k.family.storeFor(k), Limits: &k.terms.Limits, Scopes: scopes, Clock: k.family.clock,
		Owner: (*owner)(k), Family: &k.family.lines,
	})
	if k.plan.adaptive {
		k.feedback.learner = new(adapt.New(k.terms.calls, k.line.Now()))
		k.reportRate()
	}
}

func (k *Keeper) mu() *sync.Mutex { return &k.family.mu.Mutex }
func (k *Keeper) lock()           { k.family.mu.Lock() }
func (k *Keeper) unlock()         { k.family.mu.Unlock() }

// NeedsCost reports whether a unit besides Calls is limited.
func (k *Keeper) NeedsCost() bool {
	k.lock()
	defer k.unlock()
	return k.terms.needsCost
}

// Holds reports whether a cost is valid, and fits when nothing is in use.
func (k *Keeper) Holds(cost map[string]int) bool {
	k.lock()
	defer k.unlock()
	_, err := k.terms.price(nil, cost)
	return err == nil
}

// CapsInFlight reports whether k, or an ancestor, must hear when each call ends.
func (k *Keeper) CapsInFlight() bool {
	return k != nil && (k.plan.inFlight > 0 || k.parent.CapsInFlight())
}

// HasMaxWait reports whether Acquire gives up after a time. A pool then cannot hand one item's
// wait on to the next.
func (k *Keeper) HasMaxWait() bool { return k.plan.maxWait > 0 }

// Drops reports whether a pause outlasts MaxWait, so that Acquire would fail at once.
func (k *Keeper) Drops() bool { return k.plan.maxWait > 0 && k.Paused() > k.plan.maxWait }

// WantsFresh reports whether a fresh call should go ahead of the retries, as [retry.Probe] says.
// A pool asks for one call at a time, so it has to make that choice itself.
func (k *Keeper) WantsFresh() bool {
	k.lock()
	defer k.unlock()
	return k.feedback.probe.WantsFresh()
}

// Pause lets nobody start for d, or for MaxPause if that is less.
func (k *Keeper) Pause(d time.Duration) {
	k.lock()
	defer k.unlock()
	k.pause(d)
}

// Paused returns what is left of the pause, as far as this process knows.
func (k *Keeper) Paused() time.Duration {
	k.lock()
	defer k.unlock()
	return k.line.Paused()
}

// SetLimits replaces the limits. With a rate of 0 it keeps the old ones, and so their
// counts, but lets nobody start.
func (k *Keeper) SetLimits(limits map[string][]sluice.Limit) error {
	t, err := k.plan.layOut(limits, sluice.Limit.Validate)
	if err != nil {
		return err
	}
	k.lock()
	defer k.unlock()
	if k.ended != nil {
		return k.ended
	}
	if t.Stopped {
		t = new(*k.own)
		t.Stopped = true
	}
	if !t.equal(k.own) {
		k.family.private.DropHolds(k.terms.List[:len(k.own.List)])
		k.setOwn(t)
		k.rejoin()
	}
	return nil
}

// Stats returns a snapshot of the Plan's Totals. Only Do counts Completed and Failed.
func (k *Keeper) Stats() sluice.Stats {
	k.lock()
	defer k.unlock()
	return k.plan.totals.Stats()
}

// Retire ends a Keeper that a new one could replace with nothing lost, and reports
// whether it did.
func (k *Keeper) Retire() bool {
	k.lock()
	defer k.unlock()
	if k.ended != nil {
		return true
	}
	now := k.line.Now()
	if len(k.children) > 0 || !k.line.Idle() || !k.feedback.idle(now) {
		return false
	}
	if slices.ContainsFunc(k.starts, func(s schedule) bool { return s.kind == unshared && s.full > now }) { // no Store has these
		return false
	}
	if k.parent == nil && !k.family.private.Sweep(now) { // a child's counts outlast it there
		return false
	}
	k.end(ErrRetired)
	k.leaveParent()
	return true
}

// end turns later callers away.
func (k *Keeper) end(err error) {
	if k.closing != nil && k.ended == nil {
		close(k.closing)
	}
	k.ended = err
	k.reportRate()
}

// Close fails waiting and later callers with sluice.ErrClosed, also those of its descendants. It
// returns when the Store has heard of all refunds and pauses, or has failed to. It may be called again.
func (k *Keeper) Close() {
	k.lock()
	closed := k.close(nil)
	k.unlock()
	for _, c := range closed {
		c.line.Join()
	}
	k.lock()
	defer k.unlock()
	k.leaveParent()
}

// close closes k and its descendants, and appends them to closed.
func (k *Keeper) close(closed []*Keeper) []*Keeper {
	k.end(sluice.ErrClosed)
	k.line.Close()
	for child := range k.children {
		closed = child.close(closed)
	}
	return append(closed, k)
}
