package line

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/reserve"
)

// Family is Lines that have one mutex and share some counts, as the routes of a host do. If a hundred
// of them are waiting for one count, only the first keeps asking, and it wakes the next. So they cost
// the Store little more than one, go in order, and hear of each other's refunds at once.
//
// The zero Family is ready for use, and a nil one does nothing.
type Family struct {
	waiting map[reserve.ID][]*Line // for each count, those that it has refused, in the Store's order
}

// update follows each of l's requests, which has just replaced the refusal before.
func (f *Family) update(l *Line, before refusal) {
	if f == nil {
		return
	}
	f.remove(before.count, l)
	r := &l.refusal
	if r.worth > 0 {
		f.insert(l)
	}

	// A refund may have made room, and so may a hold that has ended.
	released := before.ticket != 0 && r.ticket != before.ticket
	switch {
	case released || slices.ContainsFunc(l.trip.req.Corrections, func(c reserve.Correction) bool { return c.N < 0 }):
		f.wake(before.count, l)
		for i := range l.trip.req.Limits {
			f.wake(l.trip.req.Limits[i].ID(), l)
		}
	case r.count != before.count:
		f.wake(before.count, l)
	}
}

// asksFor reports whether l need not ask again, because one who waits for the same count is ahead of it.
func (f *Family) asksFor(l *Line) bool {
	if f == nil || l.refusal.retry == 0 {
		return false
	}
	lines := f.waiting[l.refusal.count]
	return len(lines) > 0 && lines[0] != l
}

// insert puts l among those who wait for its count.
func (f *Family) insert(l *Line) {
	if f.waiting == nil {
		f.waiting = make(map[reserve.ID][]*Line)
	}
	count := l.refusal.count
	i, _ := slices.BinarySearchFunc(f.waiting[count], l, func(a, b *Line) int {
		return cmp.Or(a.refusal.compare(&b.refusal), cmp.Compare(a.id, b.id))
	})
	f.waiting[count] = slices.Insert(f.waiting[count], i, l)
}

// hasAhead reports whether l's request would overtake another Line, on a count that l has not been
// waiting for. The Store holds no room for that one between its being woken and its asking.
func (f *Family) hasAhead(l *Line) bool {
	if f == nil || len(f.waiting) == 0 {
		return false
	}
	own := refusal{tier: l.trip.req.Waiter.Tier, ticket: cmp.Or(l.refusal.ticket, arith.Never)}
	return slices.ContainsFunc(l.trip.req.Limits, func(limit reserve.Limit) bool {
		lines := f.waiting[limit.ID()]
		return len(lines) > 0 && limit.ID() != l.refusal.count && lines[0].refusal.compare(&own) < 0
	})
}

func (f *Family) remove(count reserve.ID, l *Line) {
	if i := slices.Index(f.waiting[count], l); i >= 0 {
		f.waiting[count] = slices.Delete(f.waiting[count], i, i+1)
	}
	if len(f.waiting[count]) == 0 {
		delete(f.waiting, count)
	}
}

// wake has the first who waits for a count ask again, unless that is by. One at a time, they would get
// one call for each round trip. So it also wakes as many as the count has room for in two of those.
func (f *Family) wake(count reserve.ID, by *Line) {
	var worth time.Duration
	for i, next := range f.waiting[count] {
		worth = arith.Add(worth, next.refusal.worth)
		if next == by || i > 0 && worth >= 2*next.trip.roundTrip {
			return
		}
		next.forgetRefusal()
		if !next.trip.out && !next.closed {
			next.loop.ServeSoon() // not now, since by is in the middle of its own Serve
		}
	}
}
