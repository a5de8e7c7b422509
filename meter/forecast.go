package meter

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// changesPerRebuild spaces out the rebuilding of a forecast, which visits the whole
// queue. It is rebuilt when one in 128 of its requests or tokens has left: after each
// change to a queue of up to 128, and after 100 to one of 12,800. So a change costs the
// same however many are waiting.
const changesPerRebuild = 128

// A forecast is the ledger as it will be once the whole queue has been served. Those
// who have left the queue since it was built may still count, so its times can be a
// little late. Its methods do nothing on a nil forecast.
type forecast struct {
	ledger          ledger
	full            bool    // booked for centuries
	changes         int     // to the queue, other than additions, since it was built
	booked, changed float64 // tokens: of all its requests, and of those changes

	// The latest addition, if it is a reservation, and the ledger from before it.
	latest *Reservation
	before ledger
}

// afterQueue returns the forecast, rebuilt if need be.
func (m *Meter) afterQueue(now time.Duration) *forecast {
	if f := m.forecast; f == nil || f.changes*changesPerRebuild >= m.queue.Len() || f.changed*changesPerRebuild >= f.booked {
		m.forecast = &forecast{ledger: m.ledger}
		m.forecast.ledger.window = m.ledger.window.Clone()
		for w := range m.queue.All() {
			m.forecast.add(max(w.Value.at, now), w.Value.n, w.Value.reservation)
		}
	}
	return m.forecast
}

// add books n, no sooner than from, and returns its time or Never.
func (f *forecast) add(from time.Duration, n int64, r *Reservation) time.Duration {
	if f == nil || f.full {
		return arith.Never
	}
	f.latest, f.before = r, f.ledger
	f.booked += float64(n)
	at := f.ledger.book(new(booking), from, n)
	f.full = at == arith.Never && r == nil // a reservation with no time does not join the queue
	return at
}

// cancel notes that a reservation has left the queue.
func (f *forecast) cancel(r *Reservation, n int64) {
	if f != nil && f.latest == r {
		f.latest, f.ledger = nil, f.before
		f.booked -= float64(n)
	} else {
		f.noteChange(n)
	}
}

func (f *forecast) noteChange(n int64) {
	if f != nil {
		f.changes++
		f.changed += float64(n)
	}
}
