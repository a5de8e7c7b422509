package httplimit

import (
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/upload"
)

// held is a refused request that waits.
type held struct {
	place
	m                *Middleware
	request          *http.Request
	body             *upload.Body // nil unless it is read ahead
	start            time.Time
	set              *ruleSet
	charges, shadows charges // under set
}

func (m *Middleware) newHeld(r *http.Request, set *ruleSet, cs, shadows charges) *held {
	return &held{place: place{lines: &m.lines}, m: m, request: r, start: time.Now(), set: set, charges: slices.Clone(cs), shadows: slices.Clone(shadows)}
}

func (h *held) release(w http.ResponseWriter) {
	if h.body != nil {
		h.body.Release(w)
	}
}

// wait keeps a refused request until its charges are allowed, or cannot be in
// time. It returns them as last decided, under the rules then in force.
func (h *held) wait(w http.ResponseWriter) (_, _ charges, err error) {
	m, r := h.m, h.request
	defer func() {
		h.finish(h.charges, err != nil)
		if h.body != nil {
			h.body.Stop(w, err != nil || !h.charges.allowed())
		}
	}()

	for !h.charges.allowed() {
		c, left := h.charges.tightest(), h.charges.patience()-time.Since(h.start)
		if !c.refuses() || c.RetryAfter > left {
			break
		}
		turn, ok := h.await(c, left)
		if !ok {
			break
		}
		if h.body == nil {
			h.body = m.uploads.ReadAhead(r)
		}
		if turn == nil {
			left = c.RetryAfter
		}
		if err := h.sleep(left, turn); err != nil {
			return nil, nil, err
		}
		// Whoever ran out of time in a line has this one try out of turn, since a
		// window may free the quota of many at the very deadline.
		h.charges.forget()
		if c := h.chargeIn(h.charges); c == nil || c.lineID() != h.line.id {
			m.lines.putBehind(h.charges) // new rules have sent it to another line
		}
		if err := m.decide(r.Context(), h.charges); err != nil {
			return nil, nil, err
		}
	}
	return h.charges, h.shadows, nil
}

// sleep returns after d, or when the turn comes, with the charges up to date. New
// rules wake a leader, whose turn is nil. The others keep their order by sleeping
// on, unless they no longer need what their line waits for.
func (h *held) sleep(d time.Duration, turn <-chan struct{}) error {
	ctx, timer := h.request.Context(), time.NewTimer(d)
	defer timer.Stop()
	for {
		due := true
		select {
		case <-timer.C:
		case <-turn:
		case <-ctx.Done():
		case <-h.set.replaced:
			due = turn == nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if set := h.m.rules.Load(); set.closed {
			return sluice.ErrClosed
		} else if set != h.set {
			h.set = set
			h.charges, h.shadows = h.m.match(nil, set, h.request)
		}
		c := h.chargeIn(h.charges)
		if due || c == nil {
			return nil
		}
		timer.Reset(c.maxWait - time.Since(h.start))
	}
}
