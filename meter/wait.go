package meter

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// A request is a place in a Meter's queue: a waiter, or a reservation that was
// made behind one.
//
// A waiter is charged only when it is served. Booking its time on arrival would
// be simpler, but then neither a new limit nor a cancelled waiter could move
// those already in line.
type request struct {
	n           int64
	at          time.Duration // when a waiter arrived, or a reservation is for
	reservation *Reservation
}

// Wait is WaitN(ctx, 1).
func (m *Meter) Wait(ctx context.Context) error { return m.WaitN(ctx, 1) }

// WaitN blocks until it has n tokens. If ctx ends first it returns ctx's error,
// having taken nothing. On a TokenBucket n may be more than Burst; on a window,
// more than N is [sluice.ErrTooLarge].
func (m *Meter) WaitN(ctx context.Context, n int) error {
	if err := ctx.Err(); err != nil || n <= 0 {
		return cmp.Or(err, check.NotNegative("n", n))
	}
	if ok, _ := m.takeFast(int64(n)); ok {
		return nil
	}
	now := m.lock()
	if m.take(int64(n)) {
		m.unlock()
		return nil
	}
	if m.ledger.neverFits(int64(n)) {
		defer m.unlock()
		return limit.TooLarge(uint64(n), &m.ledger.limit)
	}
	m.stats.Waiting++
	m.forecast.add(now, int64(n), nil)
	return m.line.Wait(ctx, &m.queue, request{n: int64(n), at: now})
}

func (m *Meter) countWait(req *request, now time.Duration) {
	m.stats.Waiting--
	m.stats.Waited += now - req.at
}

// callers is a Meter as its line sees it.
type callers Meter

// Next implements admit.Callers. A reservation that reaches the front moves to the ledger.
func (c *callers) Next(at pace.Moment) admit.Choice[waitq.Waiter[request]] {
	m := (*Meter)(c)
	m.closeFastPath()
	for w := m.queue.Front(); w != nil; w = m.queue.Front() {
		req := &w.Value
		m.ledger.advance(at.Now, req.n, at.Late)
		switch {
		case req.reservation != nil && !m.ledger.paused:
			m.book(req.reservation, max(req.at, at.Now), req.n)
			w.Leave()
			m.forecast.noteChange(req.n)
		case m.ledger.fits(req.n):
			return admit.Ready(w)
		default:
			return admit.Nobody[waitq.Waiter[request]](m.ledger.due(req.n))
		}
	}
	m.ledger.advance(at.Now, 0, at.Late)
	m.forecast = nil
	return admit.Choice[waitq.Waiter[request]]{Due: arith.Never, Chore: m.refunds.expire(at.Now)}
}

// Grant implements admit.Callers.
func (c *callers) Grant(req *request, at pace.Moment) {
	m := (*Meter)(c)
	m.grant(req.n)
	m.countWait(req, at.Now)
	m.forecast.noteChange(req.n)
	if at.Late == pace.MaxLate {
		m.forecast = nil // the stall has put the whole queue back
	}
}

// GaveUp implements admit.Callers.
func (c *callers) GaveUp(req request, at pace.Moment) {
	(*Meter)(c).countWait(&req, at.Now)
	c.forecast.noteChange(req.n)
}
