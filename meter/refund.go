package meter

import (
	"maps"
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

const (
	// cancelWithin is how long after its time a reservation may still be cancelled. On the
	// real clock, one that was due at once is already past when Reserve returns.
	cancelWithin = time.Millisecond
	// manyHeldUp is how many bookings are worth a timer to forget them.
	manyHeldUp = 256
)

// refunds is what a Meter remembers so that Cancel gives back no more than is safe.
type refunds struct {
	charged uint64 // the weight put on the ledger under the mutex; may wrap
	era     int    // changes when the bookings so far can no longer be refunded

	// heldUp holds the cancelled bookings that later ones keep from being refunded in
	// full, by what charged was just after each.
	heldUp  map[uint64]booking
	pruneAt int           // the size past which those that have lapsed are dropped
	until   time.Duration // when the last of them lapses
}

func lapsed(at, now time.Duration) bool { return now-cancelWithin > at }

// refund gives back b, which brought charged to the given total, and then the
// cancelled bookings that only b held up. It leaves b overwritten.
//
// Say A, B and C were booked in turn. Cancelling B gives back only what C did not count
// on, and B is held up. Cancelling C then gives back all of C, and the rest of B.
func (rs *refunds) refund(g *ledger, b *booking, charged uint64, now time.Duration) {
	for held := true; held && !lapsed(b.at, now); {
		later := min(rs.charged-charged, math.MaxInt64)
		g.refund(b, int64(later), now)
		if later > 0 {
			rs.holdUp(b, charged, now)
			return
		}
		rs.charged -= uint64(b.weight)
		charged = rs.charged
		if rs.heldUp == nil {
			return
		}
		*b, held = rs.heldUp[charged]
		delete(rs.heldUp, charged)
	}
	if len(rs.heldUp) < rs.pruneAt/16 {
		rs.prune(now)
	}
}

func (rs *refunds) holdUp(b *booking, charged uint64, now time.Duration) {
	if rs.heldUp == nil {
		rs.heldUp = map[uint64]booking{}
	}
	rs.heldUp[charged], rs.until = *b, max(rs.until, arith.Add(b.at, cancelWithin+1))
	if len(rs.heldUp) > rs.pruneAt {
		rs.prune(now)
	}
}

// prune drops the bookings that have lapsed. A map never shrinks, so it makes a new one.
func (rs *refunds) prune(now time.Duration) {
	maps.DeleteFunc(rs.heldUp, func(_ uint64, b booking) bool { return lapsed(b.at, now) })
	rs.heldUp, rs.pruneAt = maps.Collect(maps.All(rs.heldUp)), 2*len(rs.heldUp)
}

// expire forgets the bookings once all have lapsed, and returns when to call it again.
func (rs *refunds) expire(now time.Duration) time.Duration {
	if now >= rs.until {
		rs.heldUp, rs.pruneAt = nil, 0
	}
	if len(rs.heldUp) < manyHeldUp {
		return arith.Never
	}
	return rs.until
}
