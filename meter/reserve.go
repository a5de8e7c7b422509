package meter

import (
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// cancelWithin is how long after its time a reservation may still be cancelled. On the real
// clock, one that was due at once is already past when Reserve returns.
const cancelWithin = time.Millisecond

var errNoTime = fmt.Errorf("%w: the limit is paused, or booked for centuries", sluice.ErrFull)

// Reservation is tokens that are their holder's from a fixed time. It is safe for
// concurrent use.
type Reservation struct {
	meter *Meter
	ahead bool // its time was in the future when it was made

	booking    booking // its n is guarded by the Meter's mutex, and the rest never changes
	generation int     // the Meter's, when it was made
	charged    uint64  // what Meter.charged returned just after
}

// Reserve takes n tokens at the first time they are free, ahead of any callers who
// are blocked in Wait. The holder waits out [Reservation.Delay] and then acts, or
// else calls [Reservation.Cancel].
//
// An n above Burst, or a window's N, is [sluice.ErrTooLarge]. A paused Meter has
// no time to give, and fails with [sluice.ErrFull].
func (m *Meter) Reserve(n int) (*Reservation, error) {
	// This much is inlined, so the Reservation can stay on the caller's stack.
	return m.reserve(&Reservation{meter: m}, n)
}

func (m *Meter) reserve(r *Reservation, n int) (*Reservation, error) {
	switch {
	case n < 0:
		return nil, check.NotNegative("n", n)
	case n == 0:
		return r, nil
	}
	now, cost := m.lock(), int64(n)
	defer m.mu.Unlock() // not m.unlock: see there
	if !m.ledger.paused && cost > m.ledger.quota() {
		return nil, check.TooLarge(uint64(n), m.ledger.quota())
	}
	if m.queue.Len() > 0 {
		m.ledger.setAside(now, m.queue.Front().Value.n, m.loop.Last().Late)
	}
	if !m.ledger.book(&r.booking, now, cost) {
		return nil, errNoTime
	}
	m.stats.Admitted += uint64(n)
	r.ahead, r.generation, r.charged = r.booking.at > now, m.generation, m.charged()
	m.serveWaiters()
	return r, nil
}

// charged returns the tokens charged so far, less those of the bookings that were undone. Two
// readings differ by what was charged between them, even if the sum wraps.
func (m *Meter) charged() uint64 { return m.stats.Admitted + m.admitted.Load() - m.undone }

// Delay returns how long from now the holder must wait; 0 means not at all.
func (r *Reservation) Delay() time.Duration {
	if !r.ahead {
		return 0
	}
	return max(r.booking.at-r.meter.loop.Now(), 0)
}

// Cancel says that the tokens will not be used, and gives back what it safely can.
// The latest reservation gives back everything, so cancel several from last to first.
// Later ones keep their times, so for an earlier one a bucket gives back only what
// they did not count on, and a window nothing.
//
// Nothing comes back once the time is more than a millisecond past, or SetLimit has
// raised a bucket's rate or Burst or started a new count. A second Cancel does nothing.
func (r *Reservation) Cancel() {
	m, b := r.meter, &r.booking
	now := m.lock()
	defer m.mu.Unlock() // not m.unlock: see there
	if b.n == 0 || now-cancelWithin > b.at || r.generation != m.generation {
		return
	}
	later := m.charged() - r.charged
	if later == 0 {
		m.ledger.undo(b)
		m.undone += uint64(b.n)
	} else {
		m.ledger.refundPart(b, int64(min(later, math.MaxInt64)), now)
	}
	b.n = 0
	m.serveWaiters()
}
