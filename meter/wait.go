package meter

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// A request is a caller who is blocked in WaitN.
//
// It is charged only when it is served. Booking its time on arrival would be simpler, but then
// neither a new limit nor a cancelled waiter could move those already in line.
type request struct {
	n       int64
	arrived time.Duration
}

// Wait is WaitN(ctx, 1).
func (m *Meter) Wait(ctx context.Context) error { return m.WaitN(ctx, 1) }

// WaitN blocks until it has n tokens. If ctx ends first it returns ctx's error,
// having taken nothing. On a TokenBucket n may be more than Burst; on a window,
// more than N is [sluice.ErrTooLarge].
func (m *Meter) WaitN(ctx context.Context, n int) error {
	if ctx.Err() != nil || n <= 0 {
		return cmp.Or(ctx.Err(), check.NotNegative("n", n))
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
		return check.TooLarge(uint64(n), m.ledger.quota())
	}
	m.queued += uint64(n)
	return m.loop.Wait(ctx, &m.queue, request{int64(n), now})
}

// serveWaiters tells the loop, if anybody is waiting, that the ledger has changed.
func (m *Meter) serveWaiters() {
	if m.queue.Len() > 0 {
		m.loop.Serve()
	}
}

// endWait counts a request that leaves the queue, served or not.
func (m *Meter) endWait(req *request, now time.Duration) {
	m.queued -= uint64(req.n)
	m.stats.Waited += now - req.arrived
}

// callers is a Meter as its loop sees it. The type keeps these methods out of the Meter's API.
type callers Meter

// Next implements admit.Callers.
func (c *callers) Next(at pace.Moment) admit.Choice[waitq.Waiter[request]] {
	m := (*Meter)(c)
	m.closeFastPath() // the alarm comes here without passing through lock
	first := m.queue.Front()
	if first == nil {
		m.ledger.advance(at.Now, 0, at.Late)
		return admit.Nobody[waitq.Waiter[request]](arith.Never)
	}
	m.ledger.advance(at.Now, first.Value.n, at.Late)
	needed := first.Value.n - m.ledger.saved
	if m.ledger.fits(needed) {
		return admit.Ready(first)
	}
	return admit.Nobody[waitq.Waiter[request]](m.ledger.due(needed))
}

// Grant implements admit.Callers.
func (c *callers) Grant(req *request, at pace.Moment) {
	m := (*Meter)(c)
	m.grant(req.n)
	m.endWait(req, at.Now)
}

// GaveUp implements admit.Callers.
func (c *callers) GaveUp(req request, at pace.Moment) { (*Meter)(c).endWait(&req, at.Now) }
