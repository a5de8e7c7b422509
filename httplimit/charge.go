package httplimit

import (
	"context"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
)

// charge is what one rule asks of one request, and the answer.
type charge struct {
	sluice.Claim
	sluice.Decision
	rule    *rule
	maxWait time.Duration
	start   time.Duration               // on the Store's clock, once it is admitted; a refund needs it
	refund  func(context.Context) error // in place of that, on a user's Store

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
		if cs[i].Limit.Rate.N == 0 { // no wait will help
			return 0
		}
		if cs[i].refuses() {
			least = min(least, cs[i].maxWait)
		}
	}
	return least
}

// mayWait reports whether the charges were refused, but may fit in time for a request that has waited so long.
func (cs charges) mayWait(waited time.Duration) bool {
	if cs.allowed() {
		return false
	}
	c := cs.tightest()
	return c.refuses() && c.RetryAfter <= cs.patience()-waited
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

// appendClaims appends what to ask a Store.
//
// A request that is behind a queue must not be charged yet. But it should not join the queue if
// another rule refuses it, so we ask anyway. A rate of 0 makes the Store refuse all the claims,
// and still say how each stands.
func (cs charges) appendClaims(claims []sluice.Claim) []sluice.Claim {
	for i := range cs {
		claims = append(claims, cs[i].Claim)
		if cs[i].behind {
			claims[i].Limit.Rate.N = 0
		}
	}
	return claims
}

// record takes in a Store's answers. Their times are counted from the request's start.
func (cs charges) record(ds []sluice.Decision, b limit.Booking) {
	for i, d := range ds {
		if d.Allowed {
			d.RetryAfter, d.ResetAfter = 0, d.ResetAfter-b.Wait
		}
		if c := &cs[i]; !c.behind {
			c.Decision, c.start = d, b.StartOf(i)
		}
	}
}
