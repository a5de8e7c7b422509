package line

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/pace"
)

// A stock is the Supply of a Line on a Store: the calls that the Store has charged,
// each with a time to start, and that nobody has started yet.
//
// It is filled for those who wait, many to a round trip. But a pool waits for one
// token at a time, and at 2,000/s a Store 20 ms away owes it 40 for each round trip.
// So while callers keep coming back at once, the stock also gets spare calls, and is
// refilled before it runs out. What nobody uses within pace.MaxLate goes back.
type stock struct {
	sender
	lots  container.Ring[lot] // in the order of their times
	calls int                 // in all the lots
	batch int                 // the most calls to ask for next

	demand demand
	// crowded says that the last request got few calls, because other processes had booked
	// nearly the whole horizon. The next reaches twice as far, or it could be so every time.
	crowded bool
	// overloaded says that the first waiter has given up since the last order, and the next
	// has another cost. See gaveUp.
	overloaded bool

	// outdated says that a refund has gone round the Line since the last request was sent,
	// so a refusal of that request may no longer hold.
	outdated bool

	refused refusal
	counts  booking.Count // of the first limit,
	countAt time.Duration // and when the Store said so
}

// A lot is some calls of one cost that start at one time.
type lot struct {
	limits  []booking.Limit // as it was charged
	cost    []int64
	times   int
	at      time.Duration
	receipt booking.Receipt
	last    booking.Receipt // of the last lot in the same reply
	limit   int             // that is likely to have held it up, or -1
	lower   bool            // it left the headroom
	spare   bool
}

// A refusal is the Store's answer to a call that it could not charge yet.
type refusal struct {
	cost       []int64 // nil: there is none, or it is out of date
	lower      bool
	limit      int
	due, retry time.Duration
}

func newStock(l *Line, c Config) *stock {
	if c.Store.takeOnly {
		c.Store.book = &taker{c.Store.take, map[booking.CountID]*known{}}
	}
	req := booking.Request{Key: c.Key, Owner: rand.Uint64() | 1}
	return &stock{sender: sender{line: l, store: c.Store, failFast: c.FailFast, req: req}, batch: leastBatch}
}

// Offer implements Supply.
func (s *stock) Offer(m pace.Moment, t *Ticket) Offer {
	s.dropUnfit(m, t)
	if s.refused.lower != (t.Tier == Lower) || s.calls == 0 && !slices.Equal(s.refused.cost, t.Cost) {
		s.refused.cost = nil
	}
	o := Offer{Due: arith.Never, Chore: arith.Never, Limit: -1}
	askAt := m.Now
	if s.refused.cost != nil {
		o.Least, o.Limit, askAt = s.refused.due, s.refused.limit, s.refused.retry
	}
	if s.calls > 0 {
		o.Due, o.Least, o.Limit = s.lots.At(0).at, s.lots.At(0).at, s.lots.At(0).limit
		// The further the Store, the more its answers vary, so a distant one is asked sooner still.
		askAt = max(askAt, s.lots.At(s.lots.Len()-1).at-s.lead(m)-s.roundTrip/2)
	}
	switch {
	case s.inFlight:
	case s.outage.retry > m.Now:
		o.Chore = s.outage.retry
	case askAt <= m.Now && s.order(m, t):
		o.Repeat = s.send(t)
	case s.hasUpdates():
		// A request with no calls gives up the line's place in the Store. None is lost here: a
		// correction clears the refusal, so a line that needs calls has taken the case above.
		o.Repeat = s.send(nil)
	case askAt > m.Now:
		o.Chore = askAt
	}
	return o
}

// gaveUp hears of a waiter whose context has ended.
//
// Under overload the first in line is always about to give up. Where costs differ, a call
// that was charged ahead then suits nobody, and a bucket cannot take it back once another
// process has booked behind it. Every request would push the next further out, until nobody
// started at all. So the next order is only for calls that can start at once, and for
// waiters whose deadlines outlast the round trip.
func (s *stock) gaveUp(t *Ticket) {
	s.demand.spare = 0
	if next := s.line.first(); next != nil && t.arrived <= next.Value.arrived && !slices.Equal(t.Cost, next.Value.Cost) {
		s.overloaded = true
	}
}

// lead returns how long before it needs calls the line should ask for them.
func (s *stock) lead(m pace.Moment) time.Duration {
	if s.roundTrip+m.Late == 0 || s.store.takeOnly {
		return 0
	}
	return s.roundTrip + pace.MaxLate/2
}

// dropUnfit gives back the lots that are too old, or that t cannot use.
func (s *stock) dropUnfit(m pace.Moment, t *Ticket) {
	// Calls that came due while nobody waited must not gather beyond a bucket's Burst,
	// or start later than their Margin allows (see margins).
	oldest := m.Now - pace.MaxLate
	for i, l := range s.line.limits {
		if l.Algorithm == booking.TokenBucket && s.calls > 0 && t.Cost[i] > 0 {
			oldest = max(oldest, t.arrived-m.Late-l.Refill(l.Quota()))
		}
		if l.Margin > 0 {
			oldest = max(oldest, t.arrived-m.Late-l.Margin)
		}
	}
	for s.calls > 0 && s.lots.At(0).at < oldest {
		s.demand.spare = max(s.demand.spare-int64(s.lots.At(0).times), 0)
		s.refund(s.pop(), false)
	}

	// Lots may have been ordered for waiters who have left. Under overload the first in line
	// is always about to, so ordering afresh for each would start nobody.
	nextAnswer := m.Now + s.roundTrip
	for s.calls > 0 && !s.lots.At(0).serves(t, nextAnswer) {
		if s.lots.At(0).at > nextAnswer {
			s.empty()
		} else {
			s.refund(s.pop(), false)
		}
	}
}

// serves reports whether t may use one of the lot's calls. One that was meant for a
// larger cost or a lower tier may be due later than t would be. So t takes it only if
// it is spare, or is due before the Store could answer again.
func (l *lot) serves(t *Ticket, nextAnswer time.Duration) bool {
	for i, n := range t.Cost {
		if n > l.cost[i] {
			return false
		}
	}
	if l.lower != (t.Tier == Lower) {
		return l.lower && l.at <= nextAnswer
	}
	return l.spare || l.at <= nextAnswer || slices.Equal(l.cost, t.Cost)
}

func (s *stock) pop() lot {
	l := s.lots.Pop()
	s.calls -= l.times
	return l
}

// empty gives back the whole stock.
func (s *stock) empty() {
	for s.calls > 0 {
		s.refund(s.pop(), true)
	}
}

// refund gives back a lot, and with tail, says that those after it go back too.
func (s *stock) refund(l lot, tail bool) {
	if l.spare && s.store.takeOnly {
		return // they would stay in this process, and start on top of a whole Burst later
	}
	if tail {
		l.receipt = l.receipt.Through(l.last)
	}
	for i, n := range l.cost {
		if n > 0 {
			s.Correct(pace.Moment{}, booking.Correction{Limit: l.limits[i], Receipt: l.receipt, N: -n * int64(l.times)})
		}
	}
}

// count returns how the first limit stands, as far as the Store has said.
func (s *stock) count(now time.Duration) booking.Count {
	return booking.Count{Remaining: s.counts.Remaining, ResetAfter: max(s.counts.ResetAfter-max(now-s.countAt, 0), 0)}
}

// Take implements Supply.
func (s *stock) Take(m pace.Moment, t *Ticket) {
	l := s.lots.At(0)
	t.limits, t.Receipt, t.Count = l.limits, l.receipt, s.count(m.Now)
	for i, n := range t.Cost {
		if n < l.cost[i] {
			s.Correct(m, booking.Correction{Limit: l.limits[i], Receipt: l.receipt, N: n - l.cost[i]})
		}
	}
	s.calls--
	l.times--
	if l.times == 0 {
		s.lots.Pop()
	}
	s.demand.note(t, m.Now, s.line.loop.Grace())
}

// Rest implements Supply.
func (s *stock) Rest(m pace.Moment) time.Duration {
	chore := arith.Never
	l := s.line
	if keep := s.demand.lastStart + pace.MaxLate; s.demand.spare > 0 && m.Now < keep && l.pausedUntil <= m.Now && !l.stopped && !l.closed {
		if s.calls > 0 {
			chore = keep
		}
	} else {
		s.empty()
	}
	s.refused.cost = nil
	if !s.inFlight && (s.hasUpdates() || s.placed) && s.outage.retry <= m.Now {
		s.send(nil)
	}
	if !s.inFlight && s.hasUpdates() {
		chore = min(chore, s.outage.retry)
	}
	return chore
}

// Correct implements Supply.
func (s *stock) Correct(_ pace.Moment, c booking.Correction) {
	s.corrections = append(s.corrections, c)
	s.refused.cost = nil
}

// Change implements Supply. The Line's limits are still the old ones.
func (s *stock) Change(pace.Moment, []booking.Limit) {
	s.empty()
	s.refused.cost, s.demand = nil, demand{}
}

func (s *stock) busy() bool { return s.inFlight || s.calls > 0 || s.hasUpdates() }
