package meter

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// Meter is one limit, which starts with its whole quota. It has no goroutine and
// nothing to close, and is safe for concurrent use.
//
// Use [Meter.Allow] to go without when over the limit, [Meter.Wait] to block,
// [Meter.Reserve] to learn the delay and do the waiting yourself, and
// [Meter.TakeAvailable] to size a batch. Waiters are served in arrival order, and
// no other call overtakes them.
//
// A TokenBucket gives callers who keep waiting its full rate, even with a Burst
// of 1: tokens that came due while a timer was late, up to 20 ms' worth, arrive
// together. A window keeps no late tokens, which would break its bound.
type Meter struct {
	clock pace.Origin
	lane  atomic.Pointer[lane] // nil unless the limit is a bucket that suits one

	mu     sync.Mutex
	now    time.Duration // when mu was locked
	paced  bool          // there are waiters, or late tokens left by them
	ledger ledger
	stats  sluice.Stats // but for admitted and refused, below

	// For reservations.
	charged uint64             // the weight put on the ledger under mu; may wrap
	era     int                // changes when the bookings so far can no longer be refunded
	heldUp  map[uint64]booking // cancelled before later ones, by charged just after each
	pruneAt int                // the size past which heldUp is pruned
	plan    *ledger            // the ledger once the whole line is served, if known

	// For waiters.
	line    waitq.Queue[request]
	lobby   waitq.Pool[request]
	pacer   pace.Clock
	slack   time.Duration
	alarm   *time.Timer // serves the line
	alarmAt time.Duration

	admitted, refused atomic.Uint64 // counted without mu
}

// New returns a Meter for l, whose rate must be above 0.
func New(l sluice.Limit) (*Meter, error) {
	if err := check.Limit(l); err != nil {
		return nil, err
	}
	origin := pace.Unix()
	m := &Meter{pacer: pace.NewClock(origin), clock: origin, ledger: newLedger(l), alarmAt: arith.Never}
	m.lane.Store(newLane(&l, origin.Now()))
	return m, nil
}

// lock locks m and brings its ledger up to date.
func (m *Meter) lock() {
	m.mu.Lock()
	m.closeLane()
	m.now = m.clock.Now()
	if m.paced {
		m.catchUp()
	} else {
		m.ledger.advance(m.now, 0, 0)
	}
}

// unlock opens the lane and unlocks m. Reservations, which cannot use the lane,
// unlock mu alone and leave it to the next caller who can.
func (m *Meter) unlock() {
	if !m.paced {
		m.openLane()
	}
	m.mu.Unlock()
}

// take charges n now, if it fits and nobody is waiting.
func (m *Meter) take(n int64) bool {
	if m.line.Len() > 0 || !m.ledger.fits(n) {
		return false
	}
	m.grant(n)
	return true
}

func (m *Meter) grant(n int64) {
	m.ledger.charge(m.now, n)
	m.charged += uint64(n)
	m.stats.Admitted += uint64(n)
}

// Allow is AllowN(1).
func (m *Meter) Allow() bool { return m.AllowN(1) }

// AllowN takes n tokens if they are all there now. It is true for 0, and false
// for an n that is negative or above the limit's Quota.
func (m *Meter) AllowN(n int) bool {
	if n <= 0 {
		return n == 0
	}
	ok, decided := m.takeInLane(int64(n))
	if !decided {
		m.lock()
		ok = n <= m.ledger.limit.Quota() && m.take(int64(n)) // late tokens must not make room for more
		m.unlock()
	}
	if !ok {
		m.refused.Add(1)
	}
	return ok
}

// TakeAvailable takes as many tokens as are there now, up to n, and returns how
// many it took.
func (m *Meter) TakeAvailable(n int) int {
	if n <= 0 {
		return 0
	}
	m.lock()
	defer m.unlock()
	got := int64(n)
	if !m.ledger.fits(got) {
		got = min(got, m.ledger.quota()-m.ledger.used)
	}
	if got <= 0 || !m.take(got) {
		m.refused.Add(1)
		return 0
	}
	return int(got)
}

// SetLimit changes the limit, also for callers who are already waiting. Those
// whose cost no longer fits a window fail with [sluice.ErrTooLarge]. Reservations
// keep their times.
//
// The tokens in use stay in use. If the algorithm or a window's period changes,
// they count as taken now, up to the new quota. A rate of 0, such as
// sluice.PerSecond(0), pauses the Meter: it grants nothing, stored tokens
// included, until the rate is raised.
func (m *Meter) SetLimit(l sluice.Limit) error {
	if err := l.Validate(); err != nil {
		return err
	}
	m.lock()
	defer m.unlock()
	if l == m.ledger.limit && !m.ledger.paused {
		return nil
	}
	// Bookings made under a smaller Burst do not say how much of a larger one they count on.
	larger := l.Rate.N > 0 && l.Burst > m.ledger.limit.Burst
	refundable := m.ledger.setLimit(l, m.now)
	if !refundable || larger {
		m.era, m.heldUp = m.era+1, nil
	}
	m.lane.Store(newLane(&l, m.now))
	m.pacer.Restart()
	m.slack, m.plan = 0, nil
	m.eachInLine(func(w *waitq.Waiter[request]) {
		switch req := &w.Value; {
		case req.reservation != nil:
			if !refundable {
				req.at = 0 // paid off sooner, as if it were on the ledger already
			}
			if m.ledger.neverFits(req.n) {
				req.n = m.ledger.quota()
			}
		case m.ledger.neverFits(req.n):
			m.release(w, limit.TooLarge(uint64(req.n), &l))
		}
	})
	m.serve()
	return nil
}

// Stats reports tokens granted or reserved as Admitted, calls of Allow, AllowN
// and TakeAvailable that got nothing as Refused, and the callers blocked in Wait
// and WaitN as Waiting and Waited.
func (m *Meter) Stats() sluice.Stats {
	m.lock()
	defer m.unlock()
	stats := m.stats
	stats.Admitted += m.admitted.Load()
	stats.Refused, stats.Waited = m.refused.Load(), arith.Total(stats.Waited)
	return stats
}
