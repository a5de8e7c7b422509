package meter

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/waitq"
)

// Meter is one limit, which starts with its whole quota. It has no goroutine and
// nothing to close, and is safe for concurrent use.
//
// Use [Meter.Allow] to go without when over the limit, [Meter.Wait] to block,
// [Meter.Reserve] to learn the delay and do the waiting yourself, and
// [Meter.TakeAvailable] to size a batch. Waiters are served in arrival order, and
// only Reserve goes ahead of them.
//
// A TokenBucket gives callers who keep waiting its full rate, even with a Burst
// of 1: tokens that came due while a timer was late, up to 20 ms' worth, arrive
// together. A window keeps no late tokens, which would break its bound.
type Meter struct {
	fast              atomic.Pointer[fastPath] // nil unless the limit is a bucket that suits one
	admitted, refused atomic.Uint64            // added to stats, and counted without mu

	mu     sync.Mutex
	ledger ledger
	loop   admit.Blocking[request]
	queue  waitq.Queue[request]
	queued uint64 // the tokens that those in the queue want
	stats  sluice.Stats

	// For Reservation.Cancel:
	generation int    // changes when the reservations so far can no longer be refunded
	undone     uint64 // the tokens of the reservations that were given back whole
}

// New returns a Meter for l, whose rate must be above 0.
func New(l sluice.Limit) (*Meter, error) {
	if err := cmp.Or(l.Validate(), check.NotPaused(l.Rate)); err != nil {
		return nil, err
	}
	m := &Meter{ledger: newLedger(l)}
	m.loop.Init(&m.mu, (*callers)(m))
	m.loop.SetRate(l.Rate)
	m.fast.Store(newFastPath(&l, m.loop.Now()))
	return m, nil
}

// lock locks m, brings it up to date and returns the time.
func (m *Meter) lock() time.Duration {
	m.mu.Lock()
	m.closeFastPath()
	at := m.loop.Read()
	if m.queue.Len() > 0 {
		m.loop.Serve()
	} else {
		m.ledger.advance(at.Now, 0, at.Late)
	}
	return at.Now
}

// unlock unlocks m, having opened the fast path unless there are waiters or late tokens.
//
// Reserve and Cancel cannot use the fast path, and a run of them would only open it and close it
// again. So they unlock mu alone, and leave the opening to the next caller who can use it.
func (m *Meter) unlock() {
	if m.queue.Len() == 0 && m.loop.Last().Late == 0 {
		m.openFastPath()
	}
	m.mu.Unlock()
}

// free returns how many tokens a newcomer could take at once.
func (m *Meter) free() int {
	if m.queue.Len() > 0 || m.ledger.paused {
		return 0
	}
	return int(min(max(m.ledger.quota()-m.ledger.used, 0), m.ledger.quota()))
}

// take charges n now, if it fits and nobody is waiting.
func (m *Meter) take(n int64) bool {
	if m.queue.Len() > 0 || !m.ledger.fits(n) {
		return false
	}
	m.grant(n)
	return true
}

// grant charges n now. It is for the first waiter, if there is one.
func (m *Meter) grant(n int64) {
	m.ledger.charge(m.loop.Last().Now, n-m.ledger.saved)
	m.ledger.saved = 0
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
	ok, decided := m.takeFast(int64(n))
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

// Peek returns what AllowN(n) would decide, and takes nothing. Remaining is what
// TakeAvailable would give. The times allow for the callers who are waiting. On a
// window, waiters whose costs do not add up to N can make the real wait longer.
//
// While the Meter is paused, both times are one period. For an n that AllowN never
// admits, RetryAfter is the largest Duration.
func (m *Meter) Peek(n int) sluice.Decision {
	now := m.lock()
	defer m.unlock()
	d, g, cost := sluice.Decision{Remaining: m.free()}, &m.ledger, int64(n)
	wait := func(n int64) time.Duration {
		if g.paused {
			return g.limit.Rate.Per
		}
		tokens := min(m.queued, uint64(math.MaxInt64-n)) + uint64(n)
		return max(g.dueInAll(now, int64(tokens))-now, 0)
	}
	d.ResetAfter = wait(g.quota())
	switch {
	case cost < 0 || cost > g.quota():
		d.RetryAfter = arith.Never
	case n <= d.Remaining:
		d.Allowed = true
	default:
		d.RetryAfter = max(wait(cost), 1)
	}
	return d
}

// SetLimit changes the limit, also for callers who are already waiting. Those
// whose cost no longer fits a window fail with [sluice.ErrTooLarge]. Reservations
// keep their times.
//
// A bucket keeps the tokens that it has in hand, up to the new Burst: a smaller one is
// never a debt, and a larger one adds room but no tokens. In a window the tokens in use
// stay in use. If the algorithm or a window's period or zone changes, they count as taken now,
// up to the new quota. A rate of 0, such as sluice.PerSecond(0), pauses the Meter: it
// grants nothing, stored tokens included, until the rate is raised.
func (m *Meter) SetLimit(l sluice.Limit) error {
	if err := l.Validate(); err != nil {
		return err
	}
	now := m.lock()
	defer m.unlock()
	if l == m.ledger.limit && !m.ledger.paused {
		return nil
	}
	refundable := m.ledger.setLimit(l, now)
	if !refundable {
		m.generation++
	}
	m.fast.Store(newFastPath(&l, now))
	m.loop.Restart()
	m.loop.SetRate(l.Rate)
	for w := range m.queue.All() {
		req := &w.Value
		if m.ledger.neverFits(req.n) {
			m.endWait(req, now)
			w.Wake(check.TooLarge(uint64(req.n), m.ledger.quota()))
		}
	}
	m.loop.Serve()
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
	stats.Waiting = m.queue.Len()
	stats.Refused, stats.Waited = m.refused.Load(), arith.Total(stats.Waited)
	return stats
}
