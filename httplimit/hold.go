package httplimit

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/holding"
	"github.com/sluice/sluice/httplimit/internal/upload"
)

// putBehind refuses the charges for which others are already held. Otherwise a
// newcomer would take the quota that came due for them, just before they woke.
func (m *Middleware) putBehind(cs charges) {
	for i := range cs {
		if c := &cs[i]; c.maxWait > 0 && c.rule.waiting.Load() > 0 && c.N <= c.Limit.Quota() {
			c.Decision, c.behind = m.lines.Forecast(c.Claim)
		}
	}
}

// held is a refused request that waits. It waits for one charge at a time, the one
// with the longest wait, and so holds nobody up in the lines of the others.
type held struct {
	m       *Middleware
	request *http.Request
	start   time.Time
	place   *holding.Place
	holder  *rule        // the rule whose Stats count it as waiting, once it has a place
	since   time.Time    // from when
	body    *upload.Body // nil unless it is read ahead

	set              *ruleSet
	charges, shadows charges // under set
}

func (m *Middleware) newHeld(r *http.Request, set *ruleSet, cs, shadows charges) *held {
	return &held{m: m, request: r, start: time.Now(), place: m.lines.Place(), set: set, charges: slices.Clone(cs), shadows: slices.Clone(shadows)}
}

// wait keeps the request until its charges are allowed, or cannot be in time. It
// returns them as last decided, under the rules then in force.
func (h *held) wait(w http.ResponseWriter) (enforced, shadows charges, err error) {
	defer func() {
		h.place.Leave()
		if err != nil && h.holder != nil {
			h.holder.dropped.Add(1)
		}
		h.heldBy(nil)
		if h.body != nil {
			h.body.Stop(w, err != nil || !h.charges.allowed())
		}
	}()
	c := h.next()
	for c != nil && err == nil {
		c, err = h.await(c)
	}
	return h.charges, h.shadows, err
}

// release frees what was read ahead, once the request has been answered.
func (h *held) release(w http.ResponseWriter) {
	if h.body != nil {
		h.body.Release(w)
	}
}

// next returns the charge to wait for, or nil if the verdict is final.
func (h *held) next() *charge {
	if h.charges.allowed() {
		return nil
	}
	if c := h.charges.tightest(); c.refuses() && c.RetryAfter <= h.charges.patience()-time.Since(h.start) {
		return c
	}
	return nil
}

// await waits for c once, and returns the charge to wait for next.
func (h *held) await(c *charge) (*charge, error) {
	m, ctx, patience := h.m, h.request.Context(), c.maxWait
	if c.refuses() { // after a move, the Store has not been asked yet
		patience = h.charges.patience()
	}
	outcome, d, err := h.place.Wait(ctx, &holding.Want{
		Claim: c.Claim, Refusal: c.Decision, Latest: h.start.Add(patience),
		Refundable: c.rule.Count != nil, StoreFailed: c.storeFailed, Outdated: h.set.replaced,
		Placed: func() {
			h.heldBy(c.rule)
			if h.body == nil {
				h.body = m.uploads.ReadAhead(h.request)
			}
		},
	})
	switch outcome {
	case holding.Refused:
		c.Decision = d
		return nil, err
	case holding.Moved:
		return h.move(c, err)
	case holding.Charged:
		err = h.chargeOthers(c, d)
	case holding.Try:
		h.charges.forget()
		err = m.decide(ctx, h.charges)
		h.place.Report(c.Decision, c.storeFailed)
	}
	return h.next(), err
}

// chargeOthers puts the other charges to the Store, now that the line has charged c.
// If they do not fit, c goes back.
func (h *held) chargeOthers(c *charge, d sluice.Decision) error {
	m, ctx, cs := h.m, h.request.Context(), h.charges
	cs.forget()
	cs[0], *c = *c, cs[0] // c goes first, so that the others are cs[1:]
	c = &cs[0]
	if err := m.decide(ctx, cs[1:]); err != nil || !cs[1:].allowed() {
		if failure := h.place.Return(ctx); failure != nil {
			m.storeFailed(cs[:1], failure)
		}
		return err
	}
	c.Decision, c.tab, c.slot, c.storeFailed = d, h.place.Tab(), 0, false
	if m.fallback != nil {
		m.fallback.Note(c.Claim, d, time.Now())
	}
	return nil
}

// move finds what to wait for after the line for c has ended, because of new rules
// or the Store's failure. It goes straight to the new line for the same count, if it
// can: asking the Store first would lose the order.
func (h *held) move(c *charge, failure error) (*charge, error) {
	m, key, set := h.m, c.Key, h.m.rules.Load()
	if set.closed {
		return nil, sluice.ErrClosed
	}
	if failure != nil && !errors.Is(failure, sluice.ErrFull) {
		m.storeFailed(charges{*c}, failure)
	}
	h.charges.forget()
	if set != h.set {
		h.set = set
		h.charges, h.shadows = m.match(nil, set, h.request)
	}
	for i := range h.charges {
		if c := &h.charges[i]; c.Key == key && c.N <= c.Limit.Quota() && time.Since(h.start) < c.maxWait {
			c.storeFailed = failure != nil || m.failing.Load()
			return c, nil
		}
	}
	h.place.Leave()
	m.putBehind(h.charges)
	err := m.decide(h.request.Context(), h.charges)
	return h.next(), err
}

// heldBy moves the request into the Stats of r, or with nil, out of any.
func (h *held) heldBy(r *rule) {
	if r != nil {
		r.waiting.Add(1)
	}
	if h.holder != nil {
		h.holder.waited.Add(int64(time.Since(h.since)))
		h.holder.waiting.Add(-1)
	}
	h.holder, h.since = r, time.Now()
}
