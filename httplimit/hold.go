package httplimit

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/queue"
	"github.com/sluice/sluice/httplimit/internal/upload"
	"github.com/sluice/sluice/internal/arith"
)

// A held request is a reservation, as in nginx: it books a start within its MaxWait, sleeps
// until then, and is refunded if its client leaves. The Store keeps the order, among servers too.
//
// Some requests cannot be booked that far ahead. They take turns in a queue, and ask when
// their time has come:
//
//   - The Store is a user's, which cannot book, or it is failing.
//   - Several rules apply. Booked on all, a request that waits a minute for its user's rule would
//     shut a global bucket for that minute. Booked on one, it would waste that start whenever
//     another rule then refused it.
//   - Its rule has a Count, so refunds will probably make room long before the booked time.
//   - Its rule has a LimitFor. Bookings under a tight limit would use up the room that a
//     looser one has on the same count.
//   - Many clients in its queue hang up. A start that is given up is lost if a later one is booked.
//     So once the line was longer than its clients wait, every start would be, and nobody served.

const (
	// headStart is how early a request that takes turns books its start, if the Store can book.
	// Otherwise a bucket of 1 would lose what each timer is late by.
	headStart = 5 * time.Millisecond
	// refundCheck is how often a request asks again, if a refund may make room for it.
	refundCheck = time.Second
)

// putBehind refuses the charges for which others are taking turns. Otherwise a
// newcomer would take the quota that came due for them, just before they woke.
func (m *Middleware) putBehind(cs charges) {
	for i := range cs {
		if c := &cs[i]; c.maxWait > 0 && c.rule.waiting.Load() > 0 && c.N <= c.Limit.Quota() {
			c.Decision, c.behind = m.queues.Behind(c.Claim, m.canBook())
		}
	}
}

// canBook reports whether the Store can book a later start, and knows of those that are booked.
func (m *Middleware) canBook() bool { return m.store.reserver != nil && !m.failing.Load() }

// held is a refused request that waits. It stands in the queue of one charge at a time, the
// one with the longest wait, and so holds nobody up in those of the others.
type held struct {
	m       *Middleware
	request *http.Request
	charges charges
	arrived time.Time
	body    *upload.Body // nil unless it is read ahead

	// These are nil or zero until it has a place.
	place  *queue.Place
	heldBy *charge   // whose queue it is in, and whose rule's Stats count it as waiting
	since  time.Time // from when
}

func (m *Middleware) newHeld(r *http.Request, cs charges) *held {
	return &held{m: m, request: r, charges: slices.Clone(cs), arrived: time.Now()}
}

// wait keeps the request until it may start, or cannot in time. It returns the charges as last decided.
func (h *held) wait(w http.ResponseWriter) (_ charges, err error) {
	defer func() {
		if err != nil && h.heldBy != nil {
			h.heldBy.rule.dropped.Add(1)
		}
		h.leave(err != nil)
		if h.body != nil {
			h.body.Stop(w, err != nil || !h.charges.allowed())
		}
	}()
	for err == nil && h.charges.mayWait(time.Since(h.arrived)) && h.standInQueue() {
		err = h.try(h.request.Context())
	}
	return h.charges, err
}

// release frees what was read ahead, once the request has been answered.
func (h *held) release(w http.ResponseWriter) {
	if h.body != nil {
		h.body.Release(w)
	}
}

// timeLeft returns how much longer the request may be held.
func (h *held) timeLeft() time.Duration {
	return max(h.charges.patience()-time.Since(h.arrived), 0)
}

// standInQueue gives the request a place in the queue of its tightest charge, unless it has one.
// It fails if the queue is full, or too long.
func (h *held) standInQueue() bool {
	c := h.charges.tightest()
	if c == h.heldBy {
		return true
	}
	h.leave(false)
	h.place, c.Decision = h.m.queues.Join(c.Claim, c.Decision, h.timeLeft())
	if h.place == nil {
		return false
	}
	h.heldBy, h.since = c, time.Now()
	c.rule.waiting.Add(1)
	if h.body == nil {
		h.body = h.m.uploads.ReadAhead(h.request)
	}
	return true
}

func (h *held) leave(hungUp bool) {
	if h.place == nil {
		return
	}
	h.place.Leave(hungUp)
	h.heldBy.rule.waited.Add(int64(time.Since(h.since)))
	h.heldBy.rule.waiting.Add(-1)
	h.place, h.heldBy = nil, nil
}

// try asks the Store once more, in its turn. If that books a start, it sleeps until then.
func (h *held) try(ctx context.Context) error {
	if err := h.awaitTurn(ctx); err != nil {
		return err
	}
	ahead := h.bookAhead()
	h.charges.forget()
	wait, err := h.m.decide(ctx, h.charges, ahead)
	if err != nil {
		return err
	}
	h.place.Report(h.heldBy.Decision, wait)
	err = h.sleep(ctx, wait, nil)
	if err != nil {
		h.m.cancel(ctx, h.charges)
	}
	return err
}

// awaitTurn waits until those ahead have been served, and the Store is worth asking.
// A request whose time runs out before its turn asks all the same, for the last time.
func (h *held) awaitTurn(ctx context.Context) error {
	c, due := h.heldBy, time.Now()
	switch {
	case c.behind: // it has only a forecast
	case c.rule.Count != nil:
		due = due.Add(min(c.RetryAfter, refundCheck))
	default:
		due = due.Add(c.RetryAfter)
	}
	turn := h.place.Turn(h.reserves())
	if err := h.sleep(ctx, arith.Add(h.timeLeft(), time.Millisecond), turn); err != nil {
		return err
	}
	wait := time.Until(due)
	if !h.m.canBook() { // whoever answers does not know what was booked before the Store failed
		wait = max(wait, time.Until(h.place.LastBooked()))
	}
	wait = min(max(wait, 0), h.timeLeft())
	return h.sleep(ctx, wait-h.bookAhead(), nil) // it may ask as early as it may book
}

// reserves reports whether the request can book a start as far ahead as it may be held.
func (h *held) reserves() bool {
	r := h.heldBy.rule
	onePlainRule := len(h.charges) == 1 && r.Count == nil && r.LimitFor == nil
	return onePlainRule && h.m.canBook() && !h.place.ManyHangUp()
}

// bookAhead returns how far ahead the request may book its start.
func (h *held) bookAhead() time.Duration {
	switch {
	case h.reserves():
		return h.timeLeft()
	case h.m.canBook():
		return min(headStart, h.timeLeft())
	}
	return 0
}

// sleep waits for d, or until woken. It fails if the request or the Middleware ends first.
func (h *held) sleep(ctx context.Context, d time.Duration, woken <-chan struct{}) error {
	if d <= 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-woken:
	case <-ctx.Done():
	case <-h.m.closed:
		return sluice.ErrClosed
	}
	return ctx.Err()
}
