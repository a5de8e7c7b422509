package workers

import (
	"cmp"
	"iter"
	"maps"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

const (
	// keysPerLook bounds the keys that one look at the clock wakes or forgets, and so
	// how long it holds the lock.
	keysPerLook = 256
	// sweepEvery rounds the time at which a key is forgotten, so that keys go in
	// groups and a busy one is not made anew for each item.
	sweepEvery = time.Second
)

// KeyLimits is pool.PerKey. A field that is 0 sets no limit, but Burst is then 1.
type KeyLimits struct {
	Rate                  sluice.Rate
	Burst, Workers, Queue int
	Adaptive              bool
}

// keyState is the part of a Queue that Keys looks after.
type keyState[T any] struct {
	limits     *KeyLimits
	idleSince  time.Duration // since when it has had no use for a token, or Never
	turn       waitq.Waiter[*Queue[T]]
	inSleeping container.HeapIndex
	inResting  container.HeapIndex
}

// Keys is the Order in which keys take turns, each within its own limits. A key
// costs no goroutine or timer, and is forgotten once that would change nothing.
type Keys[T any] struct {
	group    *Group[T]
	defaults KeyLimits
	byName   map[string]*Queue[T]
	peak     int // the most that byName has held

	turns    waitq.Queue[*Queue[T]]                   // may start now
	sleeping container.Heap[time.Duration, *Queue[T]] // by when they may start
	resting  container.Heap[time.Duration, *Queue[T]] // by when to see if they may be forgotten
}

// NewKeys returns Keys whose items count toward g.
func NewKeys[T any](g *Group[T], defaults KeyLimits) *Keys[T] {
	return &Keys[T]{group: g, defaults: defaults, byName: make(map[string]*Queue[T])}
}

// Find returns a key's queue, or nil if nothing is known of the key.
func (ks *Keys[T]) Find(key string) *Queue[T] { return ks.byName[key] }

// Key finds or makes a key's queue. Pass it to Engine.Changed after use, or it is
// never forgotten.
func (ks *Keys[T]) Key(key string, m pace.Moment) *Queue[T] {
	return ks.findOrMake(key, &ks.defaults, m)
}

func (ks *Keys[T]) findOrMake(key string, limits *KeyLimits, m pace.Moment) *Queue[T] {
	q := ks.byName[key]
	if q == nil {
		q = &Queue[T]{Key: key, Group: ks.group}
		q.turn.Value = q
		q.setLimits(limits, m.Now)
		ks.byName[key] = q
		ks.peak = max(ks.peak, len(ks.byName))
	}
	return q
}

// inherit returns the limits of a key with the override o.
func (ks *Keys[T]) inherit(o KeyLimits) *KeyLimits {
	d := &ks.defaults
	if o == (KeyLimits{}) {
		return d
	}
	return &KeyLimits{
		cmp.Or(o.Rate, d.Rate), cmp.Or(o.Burst, d.Burst), cmp.Or(o.Workers, d.Workers),
		cmp.Or(o.Queue, d.Queue), o.Adaptive || d.Adaptive,
	}
}

// Override is Key, and gives the key other limits. Their zero fields inherit.
func (ks *Keys[T]) Override(key string, o KeyLimits, m pace.Moment) *Queue[T] {
	limits := ks.inherit(o)
	q := ks.findOrMake(key, limits, m)
	q.setLimits(limits, m.Now)
	return q
}

// Rate returns the starts a second that a key is now allowed, or 0 if it has no rate.
func (ks *Keys[T]) Rate(key string) float64 {
	q := ks.byName[key]
	if q == nil {
		q = new(Queue[T])
		q.setLimits(&ks.defaults, 0)
	}
	return q.Pace.Rate()
}

func (q *Queue[T]) setLimits(limits *KeyLimits, now time.Duration) {
	q.limits, q.limit = limits, limits.Queue
	q.Pace.Set(limits.Rate, max(limits.Burst, 1), limits.Adaptive, now)
}

// Queue implements Order.
func (ks *Keys[T]) Queue(_, key string, m pace.Moment) (*Queue[T], error) { return ks.Key(key, m), nil }

// Queues implements Order.
func (ks *Keys[T]) Queues() iter.Seq[*Queue[T]] { return maps.Values(ks.byName) }

// Changed implements Order. It moves q to the line of turns or to the heap where it now belongs.
func (ks *Keys[T]) Changed(q *Queue[T], m pace.Moment) {
	at := arith.Never // when the key may next start
	if q.ready > 0 && (q.limits.Workers == 0 || q.running < q.limits.Workers) {
		// A key that was away for longer than its grace was not waiting for the timer, so
		// refill its bucket with no late tokens. The first two tests spare Grace's division.
		if idle := m.Now - q.idleSince; idle >= pace.MaxLate || idle >= pace.HandOff && idle >= pace.Grace(q.limits.Rate) {
			q.Pace.bucket.Advance(m.Now, 0, 0)
		}
		at, q.idleSince = q.Pace.due(m.Now), arith.Never
	} else {
		q.idleSince = min(q.idleSince, m.Now)
	}

	if at > m.Now {
		q.turn.Leave()
	} else if !q.turn.Queued() {
		ks.turns.Push(&q.turn)
	}
	if at > m.Now && at != arith.Never {
		ks.sleeping.Set(&q.inSleeping, at, 0, q)
	} else if q.inSleeping.Listed() {
		ks.sleeping.Remove(&q.inSleeping)
	}
	if at == arith.Never && !q.inResting.Listed() {
		if forget := ks.forgetAt(q); forget != arith.Never {
			sweep := arith.Add(max(forget-1, m.Now).Truncate(sweepEvery), sweepEvery) // rounded up, and after now
			ks.resting.Set(&q.inResting, sweep, 0, q)
		}
	}
}

// forgetAt returns when forgetting q would change nothing, or Never.
func (ks *Keys[T]) forgetAt(q *Queue[T]) time.Duration {
	if q.waiting+q.running+q.blocked.Len() > 0 || q.limits != &ks.defaults {
		return arith.Never
	}
	at := max(q.Pace.resume, q.Pace.bucket.Due(0))
	if q.Pace.learned != nil {
		at = arith.Add(max(at, q.lastAnswer), adapt.Memory)
	}
	return at
}

// Next implements Order.
func (ks *Keys[T]) Next(m pace.Moment, offer Offer) Choice[T] {
	if ks.resting.MinKey() <= m.Now {
		ks.sweep(m)
	}
	choice := Choice[T]{Due: arith.Never, Chore: ks.resting.MinKey()}
	if offer.To == NoTier {
		return choice
	}
	for n := 0; n < keysPerLook && ks.sleeping.MinKey() <= m.Now; n++ {
		ks.Changed(ks.sleeping.Pop(), m)
	}
	if first := ks.turns.Front(); first != nil {
		choice.Queue = first.Value
	} else {
		choice.Due = ks.sleeping.MinKey()
	}
	return choice
}

// Start implements Order. Changed then puts the key at the back, if it has more to start.
func (ks *Keys[T]) Start(q *Queue[T], m pace.Moment, call *adapt.Call) {
	q.turn.Leave()
	q.Pace.charge(m, call)
}

// sweep forgets the resting keys whose time has come.
func (ks *Keys[T]) sweep(m pace.Moment) {
	for n := 0; n < keysPerLook && ks.resting.MinKey() <= m.Now; n++ {
		if q := ks.resting.Pop(); ks.forgetAt(q) <= m.Now {
			delete(ks.byName, q.Key)
		} else {
			ks.Changed(q, m)
		}
	}
	if ks.peak > keysPerLook && len(ks.byName) < ks.peak/8 { // a map never shrinks by itself
		ks.byName, ks.peak = maps.Collect(maps.All(ks.byName)), len(ks.byName)
	}
}
