package keeper

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// A request that has to dial leaves long after it was charged. Twenty that started 20 ms apart may
// all get their connections in the same instant. So a request that has its connection passes a second
// copy of the short limits, which is kept in this process.
//
// The copy is a little looser than the limits: it has half their Margin, and allows for the late
// timers that they make up for. So a request that left when it started never waits for it.

// departures is that copy, of one Keeper's own limits.
type departures struct {
	buckets []departureBucket
	windows []departureWindow
	last    time.Duration // when the last request that had to wait for it leaves
}

type departureBucket struct {
	schedule
	slack time.Duration
}

type departureWindow struct {
	limit.Window
	limit *reserve.Limit
}

func (k *Keeper) newDepartures() *departures {
	d, t := new(departures), k.own
	for i := range t.List {
		switch l := &t.List[i]; {
		case t.Roles[i] == line.Spacing:
			d.addBucket(l, pace.MaxLate)
		case l.Refill(l.Quota) > shortPeriod, l.Algorithm == reserve.SlidingWindow: // the latter has its spacing, or is InFlight
		case l.Algorithm != reserve.TokenBucket:
			d.windows = append(d.windows, departureWindow{limit: l})
		case k.plan.isStrict(l):
			d.addBucket(l, 0)
		default: // only a bucket too small to hold them needs to allow for late tokens
			d.addBucket(l, max(pace.MaxLate-l.Refill(l.Quota-1), 0))
		}
	}
	for i := range t.unshared {
		d.addBucket(&t.unshared[i], pace.MaxLate)
	}
	return d
}

func (d *departures) addBucket(l *reserve.Limit, slack time.Duration) {
	d.buckets = append(d.buckets, departureBucket{schedule{limit: l}, slack})
}

// due returns when one more may leave.
func (d *departures) due() (at time.Duration) {
	for i := range d.buckets {
		at = max(at, d.buckets[i].due(1)-d.buckets[i].slack)
	}
	for i := range d.windows {
		at = max(at, d.windows[i].Due(d.windows[i].limit.Quota-1))
	}
	return at
}

// add charges one that leaves at the given time.
func (d *departures) add(now, at time.Duration) {
	for i := range d.buckets {
		d.buckets[i].add(arith.Add(at, d.buckets[i].limit.Margin/2), 1)
	}
	for i := range d.windows {
		w := &d.windows[i]
		w.Advance(now)
		w.ChargeUnder(w.limit, arith.Add(at, w.limit.Margin/2), 1)
	}
}

// Depart blocks until a request that has its connection may leave, or ctx ends. It passes one Keeper's
// copy after another, so that a route which must wait long takes no time from its host meanwhile.
func (k *Keeper) Depart(ctx context.Context) {
	for a := k; a != nil && ctx.Err() == nil; a = a.parent {
		if wait := a.bookDeparture(); wait > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
	}
}

func (k *Keeper) bookDeparture() (wait time.Duration) {
	k.lock()
	defer k.unlock()
	if k.leaving == nil {
		k.leaving = k.newDepartures()
	}
	now := k.line.Now()
	at := max(now, k.leaving.due())
	k.leaving.add(now, at)
	if at > now {
		k.leaving.last = at
	}
	return at - now
}

// lastDeparture returns when the requests that wait with a connection will have left. No other starts
// before then, or that queue would never shrink, and no pause can reach those who are in it.
func (k *Keeper) lastDeparture() (at time.Duration) {
	for a := k; a != nil; a = a.parent {
		if a.leaving != nil {
			at = max(at, a.leaving.last)
		}
	}
	return at
}
