package line

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/reserve"
)

// Family is Lines that have one mutex and share some counts, as the routes of a host do. If a hundred
// of them are waiting for one count, only the first keeps asking, and it wakes the next. So they cost
// the Store little more than one, go in order, and hear of each other's refunds at once.
//
// The zero Family is ready for use, and a nil one does nothing.
type Family struct {
	waiting map[reserve.ID][]*Line // for each count, those that it has refused, by tier and ticket
}

// update follows each of l's requests, which has just replaced the refusal before.
func (f *Family) update(l *Line, before refusal) {
	if f == nil {
		return
	}
	f.remove(before.count, l)
	r := &l.refusal
	if r.retry != 0 && l.trip.tightest >= 0 {
		r.count = l.config.Limits.List[l.trip.tightest].ID()
		if f.insert(l) > 0 {
			r.retry = arith.Never
		}
	}

	// A refund may have made room, and so may a hold that has ended.
	moved := before.ticket != 0 && (r.ticket != before.ticket || r.count != before.count)
	if !moved && !slices.ContainsFunc(l.trip.req.Corrections, func(c reserve.Correction) bool { return c.N < 0 }) {
		return
	}
	f.wake(before.count, l)
	for i := range l.trip.req.Limits {
		f.wake(l.trip.req.Limits[i].ID(), l)
	}
}

// insert puts l among those who wait for its count, and returns how many are ahead of it.
func (f *Family) insert(l *Line) int {
	if f.waiting == nil {
		f.waiting = make(map[reserve.ID][]*Line)
	}
	tie := 1 // of two with the same ticket, the Store prefers the one that has the hold
	if l.trip.reply.Behind {
		tie = -1
	}
	r := &l.refusal
	i, _ := slices.BinarySearchFunc(f.waiting[r.count], r, func(other *Line, r *refusal) int {
		return cmp.Or(cmp.Compare(other.refusal.tier, r.tier), cmp.Compare(other.refusal.ticket, r.ticket), tie)
	})
	f.waiting[r.count] = slices.Insert(f.waiting[r.count], i, l)
	return i
}

// hasAhead reports whether l, which has not been refused, would overtake another in its request's tier.
// The Store holds no room for that one between its being woken and its asking.
func (f *Family) hasAhead(l *Line) bool {
	if f == nil || len(f.waiting) == 0 || l.refusal.ticket != 0 {
		return false
	}
	return slices.ContainsFunc(l.trip.req.Limits, func(limit reserve.Limit) bool {
		lines := f.waiting[limit.ID()]
		return len(lines) > 0 && lines[0].refusal.tier <= l.trip.req.Waiter.Tier
	})
}

func (f *Family) remove(count reserve.ID, l *Line) {
	lines := f.waiting[count]
	if i := slices.Index(lines, l); i >= 0 {
		f.waiting[count] = slices.Delete(lines, i, i+1)
	}
	if len(f.waiting[count]) == 0 {
		delete(f.waiting, count)
	}
}

// wake has the first who waits for a count ask again, unless that is by.
func (f *Family) wake(count reserve.ID, by *Line) {
	lines := f.waiting[count]
	if len(lines) == 0 || lines[0] == by {
		return
	}
	next := lines[0]
	next.refusal.retry = 0
	if next.trip.out {
		next.news.rates = true // its answer may be from before the change, so it must ask once more
	} else if !next.closed {
		next.loop.ServeSoon() // not now, since by is in the middle of its own Serve
	}
}
