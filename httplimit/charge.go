package httplimit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
)

// charge is what one rule asks of one request, and the answer.
type charge struct {
	sluice.Claim
	sluice.Decision
	rule    *rule
	maxWait time.Duration
	// If its rule has a Count, tab.Refund(slot) gives an admitted charge back.
	tab  *booking.Tab
	slot int

	behind      bool // others are held for this count, so the Decision is only a forecast
	storeFailed bool // the shared Store failed, so the Decision was made in memory
}

func (c *charge) refuses() bool { return c.RetryAfter > 0 }

// quota returns the limit's quota, as a header gives it.
func (c *charge) quota() string {
	if c.Limit == c.rule.Limit {
		return c.rule.quota
	}
	return strconv.Itoa(c.Limit.Quota())
}

// refuse turns the request away with no word from a Store, and with no hold.
func (c *charge) refuse(wait time.Duration) {
	c.Decision, c.maxWait = sluice.Decision{RetryAfter: wait, ResetAfter: wait}, 0
}

// charges are the charges of one request, which stand or fall together.
type charges []charge

func (cs charges) allowed() bool { return len(cs) == 0 || cs[0].Allowed }

// tightest returns the charge with the longest wait, or else the least left.
func (cs charges) tightest() *charge {
	t := &cs[0]
	for i := range cs {
		if c := &cs[i]; c.RetryAfter > t.RetryAfter || c.RetryAfter == t.RetryAfter && c.Remaining < t.Remaining {
			t = c
		}
	}
	return t
}

// patience returns how long refused charges may be held.
func (cs charges) patience() time.Duration {
	least := cs.tightest().maxWait
	for i := range cs {
		if cs[i].refuses() {
			least = min(least, cs[i].maxWait)
		}
	}
	return least
}

// count enters the final verdict in the rules' Stats.
func (cs charges) count() {
	for i := range cs {
		if c := &cs[i]; c.Allowed {
			c.rule.admitted.Add(1)
		} else if c.refuses() {
			c.rule.refused.Add(1)
		}
	}
}

// decide puts the charges to the Store or, if that fails, decides in memory.
func (m *Middleware) decide(ctx context.Context, cs charges) error {
	for i := range cs {
		if c := &cs[i]; c.N > c.Limit.Quota() && c.Limit.Rate.N > 0 { // it can never fit
			cs.forget()
			c.refuse(arith.Never)
			return nil
		}
	}
	var err error
	switch {
	case len(cs) == 0 || len(cs) == 1 && cs[0].behind: // there is nothing to ask
	case m.shared == nil:
		err = cs.take(ctx, m.local)
	default:
		err = m.takeShared(ctx, cs)
	}
	if err != nil && errors.Is(err, sluice.ErrFull) {
		for i := range cs {
			cs[i].refuse(time.Second) // nobody knows when a key will make room
		}
		m.onError(fmt.Errorf("httplimit: no room to count a new client: %w", err))
		return nil
	}
	return err
}

func (m *Middleware) takeShared(ctx context.Context, cs charges) error {
	sent := time.Now()
	err := cs.take(ctx, m.shared)
	failed := err != nil && ctx.Err() == nil && !errors.Is(err, sluice.ErrFull)
	if m.failing.Load() != failed && ctx.Err() == nil { // a write on each request would make the cores contend
		m.failing.Store(failed)
	}
	for i := range cs {
		c := &cs[i]
		c.storeFailed = failed
		if err == nil && !c.behind {
			m.fallback.Note(c.Claim, c.Decision, sent)
		}
	}
	if !failed {
		return err
	}
	m.storeFailed(cs, err)
	return cs.take(ctx, m.fallback)
}

func (m *Middleware) storeFailed(cs charges, err error) {
	for i := range cs {
		cs[i].rule.failed.Add(1)
	}
	m.onError(fmt.Errorf("httplimit: limiting in this process alone: %w", err))
}

// forget clears the answers, before the charges are decided again.
func (cs charges) forget() {
	for i := range cs {
		cs[i].Decision, cs[i].behind = sluice.Decision{}, false
	}
}

// refundable reports whether the status of the response matters to any of cs.
func (cs charges) refundable() bool {
	for i := range cs {
		if cs[i].rule.Count != nil {
			return true
		}
	}
	return false
}

// take puts the charges to one Store, and records its answers.
func (cs charges) take(ctx context.Context, store sluice.Store) (err error) {
	var tab *booking.Tab
	switch {
	case cs.refundable():
		tab = new(booking.Tab)
		ctx = tab.Open(ctx)
	case len(cs) == 1:
		cs[0].Decision, err = store.Take(ctx, cs[0].Claim)
		return err
	}
	claims := make([]sluice.Claim, len(cs))
	for i := range cs {
		// A request that is behind a line must not be charged yet. But it should not join the
		// line if another rule refuses it, so we ask anyway. A rate of 0 makes the Store refuse
		// all the claims, and still say how each stands.
		claims[i] = cs[i].Claim
		if cs[i].behind {
			claims[i].Limit.Rate.N = 0
		}
	}
	decisions, err := store.TakeAll(ctx, claims)
	for i := range decisions {
		if c := &cs[i]; !c.behind {
			c.Decision, c.tab, c.slot = decisions[i], tab, i
		}
	}
	return err
}

// refund gives back the admitted charges whose rules do not count this status.
func (m *Middleware) refund(ctx context.Context, cs charges, status int) {
	for i := range cs {
		c := &cs[i]
		if !c.Allowed || c.rule.Count == nil || c.rule.Count(status) {
			continue
		}
		if err := c.tab.Refund(context.WithoutCancel(ctx), c.slot); err != nil {
			c.rule.failed.Add(1)
			m.onError(fmt.Errorf("httplimit: rule %q may count a response with status %d: %w", c.rule.Name, status, err))
			continue
		}
		if m.fallback != nil && !c.storeFailed {
			m.fallback.Refunded(c.Claim)
		}
		if c.rule.waiting.Load() > 0 {
			m.lines.Refunded(c.Claim)
		}
	}
}
