package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/pace"
)

const (
	// growth is how fast orders grow: a request is for at most so many times the calls
	// that the last one got, and each caller who comes back at once adds so many spare.
	growth = 8
	// leastBatch is how many calls a request may always be for. Beyond that it follows
	// what the Store grants, so a slow line costs little however long it is.
	leastBatch = 64
)

// demand is what a stock knows of the callers who have yet to come.
type demand struct {
	spare     int64   // calls to keep for them
	cost      []int64 // for each limit, the highest since the last lull
	lastStart time.Duration
}

// note hears of a start. A caller who came within grace of the last start is taken to be
// in a loop, and adds to the spare calls.
func (d *demand) note(t *Ticket, now, grace time.Duration) {
	switch away := t.arrived - d.lastStart; {
	case d.cost == nil || away > pace.MaxLate:
		d.spare, d.cost = 0, t.Cost
	case away <= grace:
		d.spare += growth
	}
	for i, n := range t.Cost {
		if n > d.cost[i] {
			d.cost = slices.Clone(d.cost) // lots and tickets share it
			d.cost[i] = n
		}
	}
	d.lastStart = now
}

// order lists in the next request the calls that the stock lacks, and reports whether
// there are any. t is the first waiter.
func (s *stock) order(m pace.Moment, t *Ticket) bool {
	if s.store.takeOnly && s.calls > 0 {
		return false // it charges only what can start now, so there is no asking ahead
	}
	room, covered := s.batch, int64(s.calls)
	if s.line.gate != nil {
		room = min(room, s.line.gate.Room(m.Now, s.lead(m))-s.calls)
	}
	// The stock covers the first calls that are wanted. add orders the rest, while there is room.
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
	queues := s.line.queues[:Lower-Again]
	if t.Tier == Lower {
		queues = s.line.queues[Lower-Again:]
	}
	for i := range queues {
		if n := int64(queues[i].Len()); n <= covered && t.More == 0 {
			covered -= n // in one step, since this runs for each caller who starts
			continue
		}
		for w := queues[i].Front(); w != nil && room > 0; w = w.Next() {
			if s.overloaded && covered == 0 && w.Next() != nil && w.Value.expiresWithin(s.roundTrip) {
				continue
			}
			cost, more := w.Value.Cost, w.Value.More
			add(cost, 1, false)
			if more > 0 {
				add(cost, more/cost[0], false)
				add([]int64{more % cost[0]}, min(more%cost[0], 1), false)
			}
		}
	}
	if spare := s.spare(m); len(calls) > 0 || covered <= spare/2 {
		add(s.demand.cost, spare, true)
	}
	s.req.Calls = calls
	return len(calls) > 0
}

// spare returns how many calls to keep in stock for callers who have yet to come: none
// unless round trips and late timers would cost them some of the rate.
func (s *stock) spare(m pace.Moment) int64 {
	d := &s.demand
	if d.spare == 0 {
		return 0
	}
	worthIt := min(growth*(s.roundTrip+m.Late), s.horizon())
	if s.store.takeOnly {
		worthIt = s.roundTrip
	}
	interval := s.interval(d.cost)
	if interval >= worthIt {
		d.spare = 0
	}
	d.spare = min(d.spare, int64(2*s.horizon()/interval))
	return d.spare
}

// interval returns the time between calls of a cost under the fastest limit. On a user's
// Store, to which spare calls cannot go back, it is that under the slowest.
func (s *stock) interval(cost []int64) time.Duration {
	fastest, slowest := arith.Never, time.Duration(0)
	for i, l := range s.line.limits {
		if cost[i] > 0 {
			interval := l.Refill(cost[i])
			fastest, slowest = min(fastest, interval), max(slowest, interval)
		}
	}
	if s.store.takeOnly {
		return max(slowest, 1)
	}
	return max(fastest, 1)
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
	current, tightest := slices.Equal(s.askedUnder, s.line.limits), tightestOf(reply.Counts)
	s.counts, s.countAt, s.refused.cost = reply.Counts[0], at, nil
	if len(reply.Grants) == 0 && current && len(s.corrections) == 0 && !s.outdated {
		s.refused = refusal{
			cost: req.Calls[0].Cost, lower: req.Tier > 0, limit: tightest,
			due: arith.Add(at, reply.Wait), retry: arith.Add(at, max(reply.Retry, 1)),
		}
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
		calls[0].Times -= g.Times
		if calls[0].Times == 0 {
			calls = calls[1:]
		}
		granted += g.Times
		if !current { // the limits changed during the trip
			s.refund(l, true)
			continue
		}
		s.lots.Push(l)
		s.calls += l.times
	}
	s.crowded = current && granted > 0 && len(calls) > 0 && s.interval(calls[0].Cost) < s.horizon()/4/time.Duration(granted)
	s.batch = min(max(growth*granted, leastBatch), booking.MaxGrants)
}

// tightestOf returns the index of the count with the longest wait, or else the least room.
func tightestOf(counts []booking.Count) (tightest int) {
	for i, c := range counts {
		if t := counts[tightest]; c.Wait > t.Wait || c.Wait == t.Wait && c.Remaining < t.Remaining {
			tightest = i
		}
	}
	return tightest
}
