package meter

import (
	"fmt"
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
	era     int                    // refunds.era when it was booked
	charged uint64                 // refunds.charged just after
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
	now := m.lock()
	defer m.mu.Unlock()
	switch n := int64(n); {
	case m.ledger.paused:
		return nil, errNoTime
	case n > m.ledger.quota():
		return nil, limit.TooLarge(uint64(n), &m.ledger.limit)
	case m.queue.Len() == 0:
		r.at = m.book(r, now, n)
	default:
		r = m.reserveInQueue(now, n)
	}
	if r.at == arith.Never {
		return nil, errNoTime
	}
	r.ahead = r.at > now
	m.stats.Admitted += uint64(n)
	return r, nil
}

// book puts r on the ledger, no sooner than from, and returns the time it got.
func (m *Meter) book(r *Reservation, from time.Duration, n int64) time.Duration {
	at := m.ledger.book(&r.booking, from, n)
	m.refunds.charged += uint64(r.booking.weight)
	r.place, r.era, r.charged = nil, m.refunds.era, m.refunds.charged
	return at
}

// reserveInQueue returns a reservation for when n fits if everybody in the queue is
// served first. Unless that is Never, it joins the queue.
func (m *Meter) reserveInQueue(now time.Duration, n int64) *Reservation {
	r := &Reservation{meter: m}
	r.at = m.afterQueue(now).add(now, n, r)
	if r.at != arith.Never {
		r.place = &waitq.Waiter[request]{Value: request{n, r.at, r}}
		m.queue.Push(r.place)
	}
	return r
}

// Delay returns how long from now the holder must wait; 0 means not at all.
func (r *Reservation) Delay() time.Duration {
	if !r.ahead {
		return 0
	}
	return max(r.at-r.meter.line.Now(), 0)
}

// Cancel says that the tokens will not be used, and gives back what it safely
// can. Later reservations keep their times, so a bucket gives back only what they
// did not count on, and a window nothing; the rest follows if they are cancelled
// too. Nothing comes back once the time is more than a millisecond past, or SetLimit
// has raised a bucket's rate or Burst or started a new count. A second Cancel does nothing.
func (r *Reservation) Cancel() {
	m := r.meter
	now := m.lock()
	defer m.mu.Unlock()
	switch {
	case lapsed(r.at, now):
		return
	case r.place != nil:
		r.place.Leave()
		m.forecast.cancel(r, r.place.Value.n)
	case r.era == m.refunds.era:
		m.forecast.noteChange(r.booking.weight)
		m.refunds.refund(&m.ledger, &r.booking, r.charged, now)
	}
	r.place, r.booking = nil, booking{}
	if m.queue.Len() > 0 || m.line.Armed() || len(m.refunds.heldUp) >= manyHeldUp {
		m.line.Serve()
	}
}
