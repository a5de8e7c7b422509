package keeper

import (
	"context"
	"time"

	"github.com/sluice/sluice"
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
}

type departureBucket struct {
	schedule
	slack time.Duration
}

type departureWindow struct {
	limit.Window
	limit  sluice.Limit
	margin time.Duration
}

func (k *Keeper) newDepartures() *departures {
	d, t := new(departures), k.own
	for i := range t.List {
		switch l := &t.List[i]; {
		case t.Roles[i] == line.Spacing:
			d.addBucket(l, pace.MaxLate)
		case l.Refill(l.Quota) > shortPeriod, l.Algorithm == reserve.SlidingWindow: // the latter has its spacing, or is InFlight
		case l.Algorithm != reserve.TokenBucket:
			d.windows = append(d.windows, departureWindow{limit: claimOn(l, 0).Limit, margin: l.Margin / 2})
		case k.plan.isStrict(l):
			d.addBucket(l, 0)
		default:
			d.addBucket(l, pace.MaxLate)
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
		at = max(at, d.windows[i].Due(int64(d.windows[i].limit.Rate.N-1)))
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
		w.Charge(&w.limit, arith.Add(at, w.margin), 1)
	}
}

// Depart blocks until a request that has its connection may leave, or ctx ends.
func (k *Keeper) Depart(ctx context.Context) {
	k.lock()
	now := k.line.Now()
	at := now
	for a := k; a != nil; a = a.parent {
		if a.leaving == nil {
			a.leaving = a.newDepartures()
		}
		at = max(at, a.leaving.due())
	}
	for a := k; a != nil; a = a.parent {
		a.leaving.add(now, at)
	}
	k.unlock()
	if at > now {
		select {
		case <-time.After(at - now):
		case <-ctx.Done():
		}
	}
}
