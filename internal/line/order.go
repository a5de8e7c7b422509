package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// maxCalls is the most calls in one request.
const maxCalls = 4096

// order puts in the request the waiters whom the stock does not cover, and then any spare calls.
// first is the first waiter, or nil.
func (l *Line) order(m pace.Moment, first *Call) {
	t := &l.trip
	// Ask for a few times what the Store last booked: the rest would only be refused.
	room := min(max(8*t.booked, 64), maxCalls)
	t.orderedAt, t.keepFor = m.Now, pace.MaxLate
	if l.config.Owner != nil {
		if most, paces := l.config.Owner.Room(l.span()); paces {
			// The Owner spreads the calls over the time until the next reply, so they must keep for that long.
			room, t.keepFor = min(room, most-len(l.stock)), l.span()
		}
	}
	unclaimed := make([]int64, len(t.req.Limits)) // of the stock, once the waiters have drawn on it
	for i := range l.stock {
		if first == nil || l.stock[i].suits(first) {
			add(unclaimed, l.stock[i].left)
		}
	}

	// Spare calls leave the Headroom if a recent caller had to, so that whoever comes next may draw on them.
	t.headroom, t.req.Waiter.Tier = l.demand.headroom(m.Now)
	idleUntil := m.Now
	if first != nil {
		room -= l.orderWaiters(first, unclaimed, room)
		idleUntil = first.arrived
		if first.Tier == Lower {
			t.headroom, t.req.Waiter.Tier = first.Headroom, int(Lower)
		} else if len(t.req.Calls) > 0 {
			t.req.Waiter.Tier = int(First)
		}
	}
	if l.config.Family.hasAhead(l) {
		t.req.MaxWait = 0 // it may still use what is going to waste
	}
	l.setKeep(m.Now, first)
	t.delay = delay{l.orderSpare(m, unclaimed, l.demand.callsAt(idleUntil)-1, room), t.roundTrip}
	for i := range t.req.Limits {
		t.req.Limits[i].Margin += t.delay.on(&t.req.Limits[i])
	}
}

// orderWaiters orders first and those behind it, up to room, and returns how many. It takes the
// costs of those that it passes off unclaimed.
func (l *Line) orderWaiters(first *Call, unclaimed []int64, room int) (ordered int) {
	req := &l.trip.req
	for _, tier := range tiersFrom(first.Tier) {
		for w := l.queues[tier].Front(); w != nil && ordered < room; w = w.Next() {
			c := w.Value
			if c.More > 0 { // those behind it are not next
				return ordered + l.orderPieces(c, unclaimed, room-ordered)
			}
			if ordered > 0 || len(l.stock) == 0 || !holds(unclaimed, c.Cost) {
				ordered++
				if last := len(req.Calls) - 1; last >= 0 && slices.Equal(req.Calls[last].Cost, c.Cost) {
					req.Calls[last].Times++
				} else {
					req.Calls = append(req.Calls, reserve.Call{Cost: slices.Clone(c.Cost), Times: 1, Urgent: tier != Lower})
				}
			}
			subtract(unclaimed, c.Cost)
		}
	}
	return ordered
}

// orderPieces is orderWaiters for the pieces of one large cost.
func (l *Line) orderPieces(c *Call, unclaimed []int64, room int) (ordered int) {
	piece := c.Cost[0]
	unclaimed[0] = max(unclaimed[0], 0) - piece - c.More
	if missing := -unclaimed[0]; missing > 0 {
		ordered = int(min((missing-1)/piece+1, int64(room)))
		l.trip.req.Calls = append(l.trip.req.Calls, reserve.Call{Cost: []int64{piece}, Times: ordered, Urgent: true})
	}
	return ordered
}

// tiersFrom returns the tiers that can share a request with a first waiter of the given one.
func tiersFrom(first Tier) []Tier {
	if first == Again {
		return []Tier{Again, First}
	}
	return []Tier{first}
}

// setKeep turns the request's Headroom into an amount of each limit.
func (l *Line) setKeep(now time.Duration, first *Call) {
	t := &l.trip
	if t.headroom == 0 {
		return
	}
	var waited time.Duration
	if first != nil && first.Tier == Lower {
		waited = first.waitedBy(now)
	}
	for i, role := range l.config.Limits.Roles {
		limit := &t.req.Limits[i]
		keep := int64(min(t.headroom*float64(limit.Quota), 1<<62))
		switch {
		case role == InFlight:
			limit.Keep = max(keep, 1) // or a tenth of 8 streams would be none
		case role == Stated && waited < limit.Refill(limit.Quota): // or a large call could starve
			limit.Keep = keep
		}
	}
}

// A delay is what the calls of one request may lose before they start. It is added to the Margins,
// which are meant for the way to the upstream.
type delay struct {
	spare     bool          // a spare call waits in stock
	roundTrip time.Duration // the Store's answer can carry a call into the next fixed window
}

// on returns what the delay adds to a limit's Margin. A bucket is left alone: that would cost it its rate.
func (d delay) on(limit *reserve.Limit) (added time.Duration) {
	if limit.Margin == 0 || limit.Algorithm == reserve.TokenBucket {
		return 0
	}
	if d.spare {
		added = min(limit.Rate.Per/20, pace.MaxLate)
	}
	if limit.Algorithm == reserve.FixedWindow {
		added += d.roundTrip
	}
	return added
}
