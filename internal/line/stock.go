package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/ring"
)

const (
	// leastBatch and growth bound the calls of one request: growth times as many as
	// the last one got, or leastBatch. So a slow line costs little, however long it is.
	leastBatch = 64
	growth     = 8
)

// A stock is the Supply of a Line on a Store: the calls that the Store has charged,
// each with a time to start, and that nobody has started yet.
//
// It is filled for those who wait, many to a round trip. But a pool waits for one
// token at a time, and at 2,000/s a Store 20 ms away owes it 40 for each round trip.
// So while callers keep coming back at once, the stock also gets spare calls, and is
// refilled before it runs out. What nobody uses within pace.MaxLate goes back.
type stock struct {
	courier
	lots  ring.Ring[lot] // in the order of their times
	calls int            // in all the lots
	batch int

	streak    int           // starts in a row whose caller came within the clock's grace of the one before
	lastStart time.Duration // of the latest
	spareCost []int64       // for each limit, the highest cost in the streak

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
	s := &stock{batch: leastBatch}
	s.courier.init(l, c)
	return s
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
		askAt = max(askAt, s.lots.At(s.lots.Len()-1).at-s.lead(m))
	}
	switch {
	case s.away:
	case s.outage.retry > m.Now:
		o.Chore = s.outage.retry
	case askAt <= m.Now && s.order(m, t):
		o.Repeat = s.send(t)
	case s.hasNews():
		// Alone, the news would give up the line's place. With none in stock, an order goes with it.
		o.Repeat = s.send(nil)
	case askAt > m.Now:
		o.Chore = askAt
	}
	return o
}

// lead returns how long before it needs calls the line should ask for them.
func (s *stock) lead(m pace.Moment) time.Duration {
	if s.roundTrip+m.Late == 0 || s.store.plain {
		return 0
	}
	return s.roundTrip + pace.MaxLate/2
}

// dropUnfit gives back the lots that are too old, and all of them if the next is not for t.
func (s *stock) dropUnfit(m pace.Moment, t *Ticket) {
	// Calls that came due while nobody waited must not gather beyond a bucket's Burst,
	// or start later than margins allows for.
	oldest := m.Now - pace.MaxLate
	for i, l := range s.line.limits {
		if l.Algorithm == booking.TokenBucket && s.calls > 0 && t.Cost[i] > 0 {
			fill, _ := arith.MulDiv(int64(l.Burst), int64(l.Rate.Per), 0, int64(l.Rate.N))
			oldest = max(oldest, t.arrived-m.Late-time.Duration(fill))
		}
		if l.Margin > 0 {
			oldest = max(oldest, t.arrived-m.Late-l.Margin)
		}
	}
	for s.calls > 0 && s.lots.At(0).at < oldest {
		s.refund(s.pop(), false)
	}
	if s.calls > 0 && !s.lots.At(0).serves(t) {
		s.empty()
	}
}

// serves reports whether t may use one of the lot's calls. Only a spare one may cost
// more than t: one that was meant for a larger waiter, who has left, may be due later.
func (l *lot) serves(t *Ticket) bool {
	for i, n := range t.Cost {
		if n > l.cost[i] || n < l.cost[i] && !l.spare {
			return false
		}
	}
	return l.lower || t.Tier != Lower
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
	if l.spare && s.store.plain {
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

// order lists in the next request the calls that the stock lacks, and reports whether
// there are any. t is the first waiter.
func (s *stock) order(m pace.Moment, t *Ticket) bool {
	if s.store.plain && s.calls > 0 {
		return false // it charges only what can start now, so there is no asking ahead
	}
	room, covered := s.batch, int64(s.calls)
	if s.line.gate != nil {
		room = min(room, s.line.gate.Room(m.Now, s.lead(m))-s.calls)
	}
	calls := s.req.Calls[:0]
	add := func(cost []int64, times int64, spare bool) {
		skipped := min(covered, times)
		covered -= skipped
		n := int(min(times-skipped, int64(room)))
		switch last := len(calls) - 1; {
		case n <= 0:
			return
		case last >= 0 && !spare && slices.Equal(calls[last].Cost, cost):
			calls[last].Times += n
		default:
			calls = append(calls, booking.Call{Cost: cost, Times: n})
		}
		room, s.askedSpare = room-n, spare
	}
	for i := range s.line.queues {
		for w := s.line.queues[i].Front(); w != nil && room > 0 && (w.Value.Tier == Lower) == (t.Tier == Lower); w = w.Next() {
			cost, more := w.Value.Cost, w.Value.More
			if add(cost, 1, false); more > 0 {
				add(cost, more/cost[0], false)
				add([]int64{more % cost[0]}, min(more%cost[0], 1), false)
			}
		}
	}
	if spare := s.spare(m); len(calls) > 0 || covered <= spare/2 {
		add(s.spareCost, spare, true)
	}
	s.req.Calls = calls
	return len(calls) > 0
}

// spare returns how many calls to keep in stock for callers who have yet to come: none
// unless round trips and late timers would cost them some of the rate.
func (s *stock) spare(m pace.Moment) int64 {
	if s.streak == 0 {
		return 0
	}
	// Spare calls cannot go back to a plain Store, so there every limit must be fast.
	fastest, slowest := int64(arith.Never), int64(0)
	for i, l := range s.line.limits {
		if s.spareCost[i] > 0 {
			interval, _ := arith.MulDiv(s.spareCost[i], int64(l.Rate.Per), 0, int64(l.Rate.N))
			fastest, slowest = min(fastest, interval), max(slowest, interval)
		}
	}
	interval, worthIt := fastest, min(growth*(s.roundTrip+m.Late), s.horizon())
	if s.store.plain {
		interval, worthIt = slowest, s.roundTrip
	}
	if interval >= int64(worthIt) {
		return 0
	}
	return min(growth*int64(s.streak), 2*int64(s.horizon())/max(interval, 1))
}

// receive takes in the Store's reply, which came at the given time.
func (s *stock) receive(at time.Duration) {
	req, reply := &s.req, &s.reply
	if reply.Paused > 0 && len(reply.Grants) == 0 {
		s.line.pauseUntil(arith.Add(at, reply.Paused))
	}
	if reply.Paused > 0 {
		s.empty()
	}
	if len(req.Calls) == 0 {
		return
	}
	current, tightest := slices.Equal(s.askedUnder, s.line.limits), 0
	for i, c := range reply.Counts {
		if t := reply.Counts[tightest]; c.Wait > t.Wait || c.Wait == t.Wait && c.Remaining < t.Remaining {
			tightest = i
		}
	}
	s.counts, s.countAt, s.refused.cost = reply.Counts[0], at, nil
	if len(reply.Grants) == 0 && current && len(s.corrections) == 0 {
		s.refused = refusal{req.Calls[0].Cost, req.Tier > 0, tightest, arith.Add(at, reply.Wait), arith.Add(at, max(reply.Retry, 1))}
	}

	now, calls, granted := s.line.loop.Last().Now, req.Calls, 0
	for _, g := range reply.Grants {
		l := lot{
			limits: req.Limits, cost: calls[0].Cost, times: g.Times, at: now, limit: -1, lower: req.Tier > 0, spare: s.askedSpare && len(calls) == 1,
			receipt: g.Receipt, last: reply.Grants[len(reply.Grants)-1].Receipt,
		}
		if g.Wait > 0 {
			l.at, l.limit = at+g.Wait, tightest
		}
		if calls[0].Times -= g.Times; calls[0].Times == 0 {
			calls = calls[1:]
		}
		if granted += g.Times; !current {
			s.refund(l, true)
			continue
		}
		s.lots.Push(l)
		s.calls += l.times
	}
	s.batch = min(max(growth*granted, leastBatch), booking.MaxGrants)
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
	if l.times--; l.times == 0 {
		s.lots.Pop()
	}

	if s.spareCost == nil || t.arrived > s.lastStart+s.line.loop.Grace() {
		s.streak, s.spareCost = 0, t.Cost
	} else {
		s.streak = min(s.streak+1, booking.MaxGrants)
		for i, n := range t.Cost {
			if n > s.spareCost[i] {
				s.spareCost = slices.Clone(s.spareCost) // lots and tickets share it
				s.spareCost[i] = n
			}
		}
	}
	s.lastStart = m.Now
}

// Rest implements Supply.
func (s *stock) Rest(m pace.Moment) time.Duration {
	chore := arith.Never
	l := s.line
	if keep := s.lastStart + pace.MaxLate; s.streak > 0 && m.Now < keep && l.pausedUntil <= m.Now && !l.stopped && !l.closed {
		if s.calls > 0 {
			chore = keep
		}
	} else {
		s.empty()
	}
	s.refused.cost = nil
	if !s.away && (s.hasNews() || s.placed) && s.outage.retry <= m.Now {
		s.send(nil)
	}
	if !s.away && s.hasNews() {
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
	s.refused.cost, s.streak, s.spareCost = nil, 0, nil
}

func (s *stock) busy() bool { return s.away || s.calls > 0 || s.hasNews() }
