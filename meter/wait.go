package meter

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/waitq"
)

// A request is a place in a Meter's line: a waiter, or a reservation that was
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
	if ok, _ := m.takeInLane(int64(n)); ok {
		return nil
	}
	m.lock()
	if m.take(int64(n)) {
		m.unlock()
		return nil
	}
	if m.ledger.neverFits(int64(n)) {
		defer m.unlock()
		return limit.TooLarge(uint64(n), &m.ledger.limit)
	}
	w := m.lobby.Join(&m.line, request{n: int64(n), at: m.now})
	m.stats.Waiting++
	m.extendPlan(m.now, int64(n))
	m.serve()
	return m.lobby.Wait(ctx, &m.mu, w, m.gaveUp)
}

func (m *Meter) gaveUp(req request) {
	m.now, m.plan = m.clock.Now(), nil
	m.countWait(req)
	m.catchUp()
}

func (m *Meter) release(w *waitq.Waiter[request], err error) {
	m.countWait(w.Value)
	w.Wake(err)
}

func (m *Meter) countWait(req request) {
	m.stats.Waiting--
	m.stats.Waited += m.now - req.at
}

// catchUp serves the line, with the tokens that a late alarm has cost it.
func (m *Meter) catchUp() {
	m.slack = m.pacer.Read().Late
	m.serve()
}

// serve advances the ledger, grants the requests at the front of the line for as
// long as they fit, and sets the alarm for the next.
func (m *Meter) serve() {
	for w := m.line.Front(); w != nil; w = m.line.Front() {
		req := w.Value
		m.ledger.advance(m.now, req.n, m.slack)
		switch {
		case req.reservation != nil && !m.ledger.paused:
			m.enter(req.reservation, req.at, req.n)
			w.Wake(nil)
		case m.ledger.fits(req.n):
			m.grant(req.n)
			m.release(w, nil)
		default:
			m.paced = true
			m.setAlarm(m.ledger.due(req.n))
			return
		}
		m.plan = nil
	}
	m.ledger.advance(m.now, 0, m.slack)
	m.paced = m.slack > 0
	m.setAlarm(arith.Never)
}

func (m *Meter) setAlarm(at time.Duration) {
	m.pacer.Expect(at)
	switch {
	case at == m.alarmAt:
	case at == arith.Never:
		m.alarm.Stop()
	case m.alarm == nil:
		m.alarm = time.AfterFunc(at-m.now, m.ring)
	default:
		m.alarm.Reset(at - m.now)
	}
	m.alarmAt = at
}

// ring is the alarm's function. It never rings before its time, so lock either
// serves the front of the line or finds the alarm set anew.
func (m *Meter) ring() {
	m.lock()
	m.unlock()
}

// eachInLine visits the line in order. The visit may wake its waiter.
func (m *Meter) eachInLine(visit func(*waitq.Waiter[request])) {
	for range m.line.Len() {
		w := m.line.Front()
		m.line.Push(w)
		visit(w)
	}
}
