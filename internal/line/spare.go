package line

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// A pool waits for one call at a time, yet at 2,000/s a Store 20 ms away owes it 40 for each round
// trip, and a timer that is a millisecond late owes it two. So while callers keep coming, the Line
// books spare calls for those who have yet to arrive.

// demand is the calls that have started lately. It fades only while nobody waits, and is gone after
// MaxLate of that. So it is about what callers would draw from a booking before it went stale, however
// long the Store has kept them waiting.
type demand struct {
	calls     float64
	mean      []float64 // cost, on each limit
	dearest   []int64   // it fades with each cheaper call
	lastStart time.Duration

	lowerHeadroom float64       // of the latest Lower caller,
	lowerUntil    time.Duration // who counts as recent until then
}

// callsAt returns what is left of calls, if nobody has waited from the last start until then.
func (d *demand) callsAt(then time.Duration) float64 {
	idle := min(max(then-d.lastStart, 0), pace.MaxLate)
	return d.calls * (1 - float64(idle)/float64(pace.MaxLate))
}

func (d *demand) add(c *Call, now time.Duration) {
	if d.mean == nil {
		d.mean, d.dearest = make([]float64, len(c.Cost)), make([]int64, len(c.Cost))
	}
	d.calls, d.lastStart = min(d.callsAt(c.arrived)+1, maxCalls), now
	for i, n := range c.Cost {
		d.mean[i] += (float64(n) - d.mean[i]) / d.calls
		d.dearest[i] = max(n, d.dearest[i]-d.dearest[i]/64)
	}
}

func (d *demand) noteLower(c *Call) {
	d.lowerHeadroom, d.lowerUntil = c.Headroom, c.arrived+time.Second
}

// headroom returns the Headroom and the tier with which to book spare calls.
func (d *demand) headroom(now time.Duration) (float64, int) {
	if now < d.lowerUntil {
		return d.lowerHeadroom, int(Lower)
	}
	return 0, int(First)
}

// orderSpare adds up to room spare calls to the request, and reports whether it added any. expected
// is how many callers are likely to come, and unclaimed what the stock has for them.
func (l *Line) orderSpare(m pace.Moment, unclaimed []int64, expected float64, room int) bool {
	t := &l.trip
	delay := t.roundTrip + m.Late // what each call would lose without them
	if expected <= 0 || delay == 0 || room <= 0 {
		return false
	}
	for i := range l.stock {
		if l.stock[i].stale <= m.Now+t.roundTrip { // it is of no use by the time of the reply
			subtract(unclaimed, l.stock[i].left)
		}
	}

	// interval is how closely calls of the mean cost can follow each other on the fastest limit, since
	// a slower one may have room saved up. stocked is how many such calls the stock has.
	cost, interval, stocked := make([]int64, len(unclaimed)), arith.Never, int64(maxCalls)
	for i, mean := range l.demand.mean {
		cost[i] = int64(math.Ceil(mean - 1e-3))
		if cost[i] > 0 {
			interval = min(interval, max(t.req.Limits[i].Refill(cost[i]), 1))
			stocked = min(stocked, max(unclaimed[i]/cost[i], 0))
		}
	}
	wanted := l.roomFor(cost) / 2
	if interval < 8*delay { // at a slower pace, little is lost without them
		wanted = max(wanted, int64(2*l.span()/interval))
	}
	wanted = min(wanted, int64(8*expected))
	if stocked > wanted/2 || wanted == 0 {
		return false // half of them are still there
	}

	// A limit with plenty of room is booked for the dearest call, so that it is never what a caller lacks.
	if t.limits == l.config.Limits {
		for i, count := range t.reply.Counts {
			share := (count.Remaining - t.req.Limits[i].Keep) / int64(t.booked+8)
			cost[i] = max(cost[i], min(share, l.demand.dearest[i]))
		}
	}
	t.req.Calls = append(t.req.Calls, reserve.Call{Cost: cost, Times: min(int(wanted-stocked), room)})
	return true
}

// roomFor returns how many calls of a cost a distant Store last had room for at once. Those need not
// keep to the limits' pace: a day's quota, or InFlight, may be used as fast as callers come.
func (l *Line) roomFor(cost []int64) int64 {
	t, room := &l.trip, int64(maxCalls)
	if l.config.Store.Kind != Distant || t.limits != l.config.Limits {
		return 0
	}
	for i, count := range t.reply.Counts {
		if cost[i] > 0 {
			room = min(room, max(count.Remaining-t.req.Limits[i].Keep, 0)/cost[i])
		}
	}
	return room
}
