package workers

import (
	"cmp"
	"maps"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/pace"
)

// KeyLimits is pool.PerKey. A field that is 0 sets no limit, but Burst is then 1.
type KeyLimits struct {
	Rate                  sluice.Rate
	Burst, Workers, Queue int
	Adaptive, Ordered     bool
}

// keyState is what holds back the jobs of one key. It costs no goroutine.
type keyState struct {
	limits    *KeyLimits
	pacer     pacer
	idleSince time.Duration // since when it has had no use for a token, or Never
	lastEnd   time.Duration // of a handler
	timer     container.HeapIndex

	inUnserved, inReserveTurns container.Node[*queue]
}

func (k *keyState) setLimits(l *KeyLimits, now time.Duration) {
	k.limits = l
	k.pacer.set(l.Rate, l.Burst, l.Adaptive, now)
}

// atCap reports that q has as many workers as its key may.
func (q *queue) atCap() bool {
	if q.limits.Ordered {
		return q.busy > 0
	}
	return q.limits.Workers > 0 && q.busy >= q.limits.Workers
}

// relistKey gives q a turn if its key lets its first job start. Otherwise it sets q's timer for
// when that may change, or for when the key may be forgotten.
func (e *Engine) relistKey(q *queue) {
	t, now := q.tier, e.now()
	wants := q.hasNext() && !q.atCap()
	mayStart, wake := false, arith.Never
	if wants {
		// The Engine has one clock, whose lateness may be that of another key. One that has been idle
		// was kept waiting by no late timer, and so gets no late tokens.
		if now-q.idleSince >= pace.Grace(q.limits.Rate) {
			q.pacer.bucket.Advance(now, 0, 0)
		}
		q.idleSince = arith.Never
		due := q.pacer.due(now)
		switch {
		case q.pacer.resume > now: // it is unserved from then, though its token may come later
			wake = q.pacer.resume
		case due > now:
			wake = due
		default:
			mayStart = true
		}
	} else {
		q.idleSince = min(q.idleSince, now)
		wake = e.forgetAt(q)
	}
	e.schedule(wake, 0, &q.timer, q)
	t.turns.Include(&q.inTurns, mayStart)
	t.reserveTurns.Include(&q.inReserveTurns, mayStart && (q.busy == 0 || q.limits.Workers > 0))
	t.unserved.Include(&q.inUnserved, wants && q.busy == 0 && !q.pacer.paused(now))
}

// nextQueue returns the queue whose turn it is in t, or nil.
//
// A host that answers in two minutes would collect every worker, one token at a time, while the
// quick ones keep giving theirs back. So while some key is unserved, the last quarter of the
// workers is not for keys that have some already, unless they have a cap of their own.
func (e *Engine) nextQueue(t *tier) *queue {
	if t.unserved.Len() > 0 && e.busy >= e.cfg.Workers-e.cfg.Workers/4 {
		return t.reserveTurns.Front()
	}
	return t.turns.Front()
}

// forgetAt returns when forgetting q will change nothing, or Never. That is a whole second, so
// that keys go in groups, and a busy one is not made anew for each item.
func (e *Engine) forgetAt(q *queue) time.Duration {
	if q.waiting()+q.busy+q.blocked.Len() > 0 || q.limits != e.cfg.PerKey {
		return arith.Never
	}
	at := max(q.idleSince, q.lastEnd, q.pacer.resume, q.pacer.bucket.Due(0))
	if q.pacer.learned != nil {
		at = arith.Add(at, adapt.Memory)
	}
	return arith.Add(at.Truncate(time.Second), time.Second)
}

// fire gives q its turn, or forgets it.
func (q *queue) fire(e *Engine) {
	if e.forgetAt(q) > e.now() {
		e.relist(q)
		return
	}
	t := q.tier
	delete(t.queues, q.key)
	if len(t.queues) < t.mostQueues/8 { // a map never shrinks by itself
		t.queues, t.mostQueues = maps.Collect(maps.All(t.queues)), len(t.queues)
	}
}

// Override gives a key of the first tier other limits. Their zero fields inherit.
func (e *Engine) Override(key string, o KeyLimits) error {
	limits := e.cfg.PerKey
	if o != (KeyLimits{}) {
		limits = &KeyLimits{
			Rate:     cmp.Or(o.Rate, limits.Rate),
			Burst:    cmp.Or(o.Burst, limits.Burst),
			Workers:  cmp.Or(o.Workers, limits.Workers),
			Queue:    cmp.Or(o.Queue, limits.Queue),
			Adaptive: o.Adaptive || limits.Adaptive,
			Ordered:  o.Ordered || limits.Ordered,
		}
	}
	return e.update(func() {
		q := e.tiers[0].queues[key]
		if q == nil {
			q = e.newQueue(&e.tiers[0], key, limits) // with all of the new Burst
		}
		q.setLimits(limits, e.now())
		e.changed(q)
	})
}

// Pause starts none of a key's items for d.
func (e *Engine) Pause(key string, d time.Duration) {
	_ = e.update(func() { // once it has stopped, it starts none anyway
		q := e.queueOf(&e.tiers[0], key)
		e.pause(q.pausedBy, d)
		e.changed(q)
	})
}

// remove takes out those of a key's waiting jobs that match, and returns the ones that did not
// come from Do, in the order accepted.
func (e *Engine) remove(key string, match func(*job) bool) (removed []*job) {
	_ = e.update(func() { // once it has stopped, they are for Close to return
		q := e.tiers[0].queues[key]
		if q == nil {
			return
		}
		e.unpack(q, q.bare)
		for _, j := range sortBySeq(q.waitingJobs()) {
			if !match(j) {
				continue
			}
			if !j.fromDo() {
				removed = append(removed, j)
			}
			e.turnAway(j, sluice.ErrDropped)
		}
	})
	return removed
}

// Rate returns the starts a second that a key is now allowed, or 0 if it has no rate.
func (e *Engine) Rate(key string) float64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	q := e.tiers[0].queues[key]
	if q != nil {
		return q.pacer.rate()
	}
	var unknown keyState
	unknown.setLimits(e.cfg.PerKey, 0)
	return unknown.pacer.rate()
}
