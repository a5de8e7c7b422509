package pool

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/crew"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/ring"
)

const (
	// batch bounds the keys that one look at the clock wakes or forgets, and so
	// how long it holds the lock.
	batch = 256
	// sweepEvery rounds the time at which a key is forgotten, so that keys go in
	// groups and a busy one is not made anew for each item.
	sweepEvery = time.Second
)

// key is the state of one key's lane.
type key struct {
	limits *PerKey
	used   arith.Balance // with a ceiling of 0
	resume time.Duration // the end of a pause
	held   time.Duration // since when it has had no use for a token, or Never
	wakeAt time.Duration // of its entry in keys.waiting, or Never
	ready  bool          // it is in keys.ready
	listed bool          // it is in keys.resting
}

// settle ends a time in which the key was not waiting for a token. None was late
// then, however late the crew was for other keys.
func (k *key) settle(end time.Duration) { k.used.Advance(k.limits.Rate, end, 0, 0) }

// keys is the crew.Chooser of a Keyed. A key is never taken out of the middle of
// ready, waiting or resting: it is looked at again when it reaches the front.
type keys[T any] struct {
	defaults PerKey
	stats    sluice.Stats
	byName   map[string]*crew.Lane[T, key]
	peak     int // the most that byName has held

	ready   ring.Ring[*crew.Lane[T, key]] // may start now, in turn
	waiting agenda[*crew.Lane[T, key]]    // by when they may start
	resting agenda[*crew.Lane[T, key]]    // by when they may be forgotten
}

func (ks *keys[T]) Lane(name string) (*crew.Lane[T, key], error) {
	return ks.lane(name), nil
}

func (ks *keys[T]) lane(name string) *crew.Lane[T, key] {
	l := ks.byName[name]
	if l == nil {
		l = &crew.Lane[T, key]{Name: name, Stats: &ks.stats, State: key{held: -pace.HandOff, wakeAt: arith.Never}}
		setLimits(l, &ks.defaults)
		ks.byName[name] = l
		ks.peak = max(ks.peak, len(ks.byName))
	}
	return l
}

func setLimits[T any](l *crew.Lane[T, key], limits *PerKey) {
	l.State.limits, l.Limit = limits, cmp.Or(limits.Queue, math.MaxInt)
}

func (ks *keys[T]) override(l *crew.Lane[T, key], o PerKey, m pace.Moment) {
	limits, k := &ks.defaults, &l.State
	if o != (PerKey{}) {
		limits = &PerKey{
			Rate:    cmp.Or(o.Rate, limits.Rate),
			Burst:   cmp.Or(o.Burst, limits.Burst),
			Workers: cmp.Or(o.Workers, limits.Workers),
			Queue:   cmp.Or(o.Queue, limits.Queue),
		}
	}
	k.used.Change(k.limits.Rate, limits.Rate, m.Now, 0)
	setLimits(l, limits)
}

func (ks *keys[T]) pause(l *crew.Lane[T, key], until time.Duration) {
	l.State.resume = max(l.State.resume, until)
}

func (ks *keys[T]) Lanes() iter.Seq[*crew.Lane[T, key]] { return maps.Values(ks.byName) }

// startAt returns when l may start an item, or Never if time alone will not do.
func startAt[T any](l *crew.Lane[T, key]) time.Duration {
	k := &l.State
	if l.Len() == 0 || k.limits.Workers > 0 && l.Running() >= k.limits.Workers {
		return arith.Never
	}
	return max(k.resume, k.used.TokenAt(k.limits.Rate, k.limits.Burst))
}

// forgetAt returns when forgetting l would change nothing, or Never.
func (ks *keys[T]) forgetAt(l *crew.Lane[T, key]) time.Duration {
	k := &l.State
	if !l.Idle() || k.limits != &ks.defaults {
		return arith.Never
	}
	return max(k.resume, k.used.Due(k.limits.Rate, 0))
}

func (ks *keys[T]) Changed(l *crew.Lane[T, key], m pace.Moment) {
	k := &l.State
	if k.ready {
		return
	}
	at := startAt(l)
	if at == arith.Never {
		k.held = min(k.held, m.Now)
	} else if k.held != arith.Never {
		if m.Now-k.held >= pace.HandOff {
			k.settle(m.Now)
		}
		k.held = arith.Never
	}
	switch {
	case at <= m.Now:
		k.ready, k.wakeAt = true, arith.Never
		ks.ready.Push(l)
	case at < k.wakeAt:
		k.wakeAt = at
		ks.waiting.add(at, l)
	case !k.listed:
		if at := ks.forgetAt(l); at != arith.Never {
			k.listed = true
			ks.resting.add(arith.Add((at-1).Truncate(sweepEvery), sweepEvery), l)
		}
	}
}

func (ks *keys[T]) Next(m pace.Moment, _ int, free bool) crew.Choice[T, key] {
	if ks.resting.next() <= m.Now {
		ks.sweep(m)
	}
	choice := crew.Choice[T, key]{Due: arith.Never, Chore: ks.resting.next()}
	if !free {
		return choice
	}
	for n := 0; n < batch && ks.waiting.next() <= m.Now; n++ {
		if at, l := ks.waiting.pop(); l.State.wakeAt == at {
			l.State.wakeAt = arith.Never
			ks.Changed(l, m)
		}
	}
	for ks.ready.Len() > 0 {
		l := *ks.ready.At(0)
		if startAt(l) <= m.Now {
			choice.Lane = l
			return choice
		}
		ks.ready.Pop().State.ready = false
		ks.Changed(l, m)
	}
	choice.Due = ks.waiting.next()
	return choice
}

func (ks *keys[T]) Start(l *crew.Lane[T, key], m pace.Moment) {
	ks.ready.Pop()
	k := &l.State
	k.ready = false
	if k.resume > k.used.At {
		k.settle(k.resume)
	}
	k.used.Advance(k.limits.Rate, m.Now, 0, m.Late)
	k.used.Tokens--
}

func (ks *keys[T]) sweep(m pace.Moment) {
	for n := 0; n < batch && ks.resting.next() <= m.Now; n++ {
		_, l := ks.resting.pop()
		if l.State.listed = false; ks.forgetAt(l) <= m.Now {
			delete(ks.byName, l.Name)
		} else {
			ks.Changed(l, m)
		}
	}
	if ks.peak > batch && len(ks.byName) < ks.peak/8 { // a map never shrinks by itself
		ks.byName, ks.peak = maps.Collect(maps.All(ks.byName)), len(ks.byName)
	}
}
