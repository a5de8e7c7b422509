package meter

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/waitq"
)

var errNoTime = fmt.Errorf("%w: the limit is paused, or booked for centuries", sluice.ErrFull)

// Reservation is tokens that are their holder's from a fixed time. It is safe for
// concurrent use.
type Reservation struct {
	meter *Meter
	at    time.Duration
	ahead bool // at was in the future when it was made

	// The rest is guarded by the Meter's mutex.
	place   *waitq.Waiter[request] // while it is in line, behind a waiter
	booking booking                // on the ledger; zero, and so past, once cancelled
	era     int                    // the Meter's, when it was put there
	charged uint64                 // the Meter's, just after
}

// Reserve takes n tokens at the first time they are free, after the callers who
// are waiting. The holder waits out [Reservation.Delay] and then acts, or else
// calls [Reservation.Cancel].
//
// An n above Burst, or a window's N, is [sluice.ErrTooLarge]. A paused Meter has
// no time to give, and fails with [sluice.ErrFull].
func (m *Meter) Reserve(n int) (*Reservation, error) {
	// This much is inlined, so the Reservation can stay on the caller's stack.
	return m.reserve(&Reservation{meter: m}, n)
}

func (m *Meter) reserve(r *Reservation, n int) (*Reservation, error) {
	if n < 0 {
		return nil, check.NotNegative("n", n)
	} else if n == 0 {
		return r, nil
	}
	m.lock()
	defer m.mu.Unlock()
	switch n := int64(n); {
	case m.ledger.paused:
		return nil, errNoTime
	case n > m.ledger.quota():
		return nil, limit.TooLarge(uint64(n), &m.ledger.limit)
	case m.line.Len() == 0:
		r.at = m.enter(r, m.now, n)
	default:
		r = m.reserveInLine(n)
	}
	if r.at == arith.Never {
		return nil, errNoTime
	}
	r.ahead = r.at > m.now
	m.stats.Admitted += uint64(n)
	return r, nil
}

// enter puts r on the ledger, no sooner than from, and returns the time it got.
func (m *Meter) enter(r *Reservation, from time.Duration, n int64) time.Duration {
	at := m.ledger.book(&r.booking, max(from, m.now), n)
	m.charged += uint64(r.booking.weight)
	r.place, r.era, r.charged = nil, m.era, m.charged
	return at
}

// reserveInLine returns a reservation for when n fits if everybody in line is
// served first. Unless that is Never, it joins the line.
func (m *Meter) reserveInLine(n int64) *Reservation {
	if m.plan == nil {
		plan := m.ledger
		m.plan = &plan
		m.eachInLine(func(w *waitq.Waiter[request]) { m.extendPlan(max(w.Value.at, m.now), w.Value.n) })
	}
	r := &Reservation{meter: m, at: m.extendPlan(m.now, n)}
	if r.at != arith.Never {
		r.place = m.lobby.Join(&m.line, request{n: n, at: r.at, reservation: r})
	}
	return r
}

// extendPlan books n in the plan and returns its time. That is Never if there is
// no plan, and a booking at Never ends the plan.
func (m *Meter) extendPlan(from time.Duration, n int64) time.Duration {
	if m.plan != nil {
		if at := m.plan.book(new(booking), from, n); at != arith.Never {
			return at
		}
	}
	m.plan = nil
	return arith.Never
}

// Delay returns how long from now the holder must wait; 0 means not at all.
func (r *Reservation) Delay() time.Duration {
	if !r.ahead {
		return 0
	}
	return max(r.at-r.meter.clock.Now(), 0)
}

// Cancel says that the tokens will not be used, and gives back what it safely
// can. Later reservations keep their times, so a bucket gives back only what they
// did not count on, and a window nothing; the rest follows if they are cancelled
// too. Nothing comes back once the time has passed, or SetLimit has raised a
// bucket's rate or Burst or started a new count. A second Cancel does nothing.
func (r *Reservation) Cancel() {
	m := r.meter
	m.lock()
	defer m.mu.Unlock()
	switch {
	case m.now > r.at:
		return
	case r.place != nil:
		r.place.Wake(nil)
	case r.era == m.era:
		m.refund(&r.booking, r.charged)
	}
	r.place, r.booking, m.plan = nil, booking{}, nil
	if m.paced {
		m.serve()
	}
}

// refund gives back b, which brought m.charged to the given total, and then the
// cancelled bookings that only b held up. It leaves b overwritten.
func (m *Meter) refund(b *booking, charged uint64) {
	for m.now <= b.at {
		later := min(m.charged-charged, math.MaxInt64)
		m.ledger.refund(b, int64(later))
		if later > 0 {
			m.holdUp(b, charged)
			return
		}
		m.charged -= uint64(b.weight)
		if charged = m.charged; len(m.heldUp) == 0 {
			return
		}
		*b = m.heldUp[charged]
		delete(m.heldUp, charged)
	}
}

// holdUp keeps a cancelled booking. Those whose time has passed are dropped
// whenever their number has doubled.
func (m *Meter) holdUp(b *booking, charged uint64) {
	if m.heldUp == nil {
		m.heldUp = map[uint64]booking{}
	}
	if m.heldUp[charged] = *b; len(m.heldUp) > m.pruneAt {
		maps.DeleteFunc(m.heldUp, func(_ uint64, b booking) bool { return b.at < m.now })
		m.pruneAt = 2 * len(m.heldUp)
	}
}
