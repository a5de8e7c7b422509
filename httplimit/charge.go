package httplimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// charge is what one rule asks of one request, and the answer.
type charge struct {
	sluice.Claim
	sluice.Decision
	rule    *rule
	maxWait time.Duration
	behind  bool // others are held for this count, and the Decision is a forecast
}

func (c *charge) refuses() bool { return c.RetryAfter > 0 }

// refuse turns the request away with no word from a Store, and with no hold.
func (c *charge) refuse(wait time.Duration) {
	c.Decision, c.maxWait = sluice.Decision{RetryAfter: wait, ResetAfter: wait}, 0
}

// charges are the charges of one request, which stand or fall together.
type charges []charge

func (cs charges) allowed() bool { return len(cs) == 0 || cs[0].Allowed }

// enforced drops the charges of shadow rules.
func (cs charges) enforced() charges {
	return slices.DeleteFunc(cs, func(c charge) bool { return c.rule.Shadow })
}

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

// decide puts the charges to the Store or, if that fails, to the one in memory.
func (m *Middleware) decide(ctx context.Context, cs charges) error {
	for i := range cs {
		if c := &cs[i]; c.N > c.Limit.Quota() && c.Limit.Rate.N > 0 {
			cs.forget()
			c.refuse(arith.Never)
			return nil
		}
	}
	if m.shared != nil {
		err := cs.take(ctx, m.shared)
		if err == nil || ctx.Err() != nil {
			return err
		}
		for i := range cs {
			cs[i].rule.failed.Add(1)
		}
		m.onError(fmt.Errorf("httplimit: limiting in this process alone: %w", err))
	}
	return cs.take(ctx, m.local)
}

func (cs charges) forget() {
	for i := range cs {
		cs[i].Decision, cs[i].behind = sluice.Decision{}, false
	}
}

func (cs charges) take(ctx context.Context, store sluice.Store) (err error) {
	switch {
	case len(cs) == 0 || len(cs) == 1 && cs[0].behind:
	case len(cs) == 1:
		cs[0].Decision, err = store.Take(ctx, cs[0].Claim)
	default:
		claims := make([]sluice.Claim, len(cs))
		for i := range cs {
			// A rate of 0 fails the whole call, which then charges nothing but still
			// tells whether another rule refuses, before the request takes a place.
			if claims[i] = cs[i].Claim; cs[i].behind {
				claims[i].Limit.Rate.N = 0
			}
		}
		var decisions []sluice.Decision
		decisions, err = store.TakeAll(ctx, claims)
		for i := range decisions {
			if !cs[i].behind {
				cs[i].Decision = decisions[i]
			}
		}
	}
	if errors.Is(err, sluice.ErrFull) {
		for i := range cs {
			cs[i].refuse(time.Second) // nobody knows when a key will make room
		}
		return nil
	}
	return err
}
