package workers

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

// Next implements admit.Order: it returns the queue that a free worker should turn to.
// On the way it does whatever the time has brought, and completes an ending.
func (e *Engine[T]) Next(m pace.Moment) admit.Choice[Queue[T]] {
	if e.closing {
		e.stopIfFinished()
		return admit.Nobody[Queue[T]](arith.Never)
	}
	if m.Now >= e.trimAt {
		e.trim(m.Now)
	}
	for e.delayed.MinKey() <= m.Now {
		due := *e.delayed.Min()
		e.putBack(due.queue, e.take(due.queue, due.record), 0)
		e.reorder(due.queue)
	}
	if e.pace.resume <= m.Now {
		e.pace.resume = 0 // so that a pool with no rate stops reading the clock
	}

	next := e.look(m, AllTiers)
	if e.cfg.Limiter != nil {
		next = e.chooseAsk(m, next)
	}
	if next.Waiter == nil && e.sealed && e.stopIfFinished() {
		return admit.Nobody[Queue[T]](arith.Never)
	}
	next.Chore = min(next.Chore, e.trimAt, e.delayed.MinKey())
	return next
}

// look returns the queue, among some tiers, whose first item may start now but for the
// Limiter. It first clears away the items that are no longer to start.
func (e *Engine[T]) look(m pace.Moment, to Tiers) admit.Choice[Queue[T]] {
	if e.running >= e.cfg.Workers {
		to = NoTier
	}
	for {
		c := e.cfg.Order.Next(m, Offer{e.cfg.Workers, to})
		switch q := c.Queue; {
		case q == nil:
		case c.Drop && (to == FirstTier || to == LowerTiers): // the other tiers may yet start it
			c.Queue = nil
		case c.Drop:
			e.shed(q)
			continue
		case (e.waitingDos.Len() > 0 || e.cutoff != noCutoff) && e.discardFirst(q):
			continue
		case e.timed():
			if due := e.pace.due(m.Now); due > m.Now {
				c.Queue, c.Due = nil, due
			}
		}
		return admit.Choice[Queue[T]]{Waiter: c.Queue, Due: c.Due, Chore: c.Chore}
	}
}

// discardFirst removes the first item of q if nobody wants its result any more. A
// caller of Do may not yet have noticed that its context has ended.
func (e *Engine[T]) discardFirst(q *Queue[T]) bool {
	j := q.first()
	if j.seq >= e.cutoff {
		e.take(q, j.record)
	} else if err := j.caller().ended(); err != nil {
		e.turnAway(q, j.record, err)
	} else {
		return false
	}
	e.Changed(q)
	return true
}

// Start implements admit.Order. Only a worker starts an item, so that it begins the
// moment it is charged; any other goroutine wakes a worker to come and look.
func (e *Engine[T]) Start(q *Queue[T], m pace.Moment) bool {
	w := e.free
	if w == nil {
		e.wakeOne()
		return false
	}
	e.free = nil
	if e.cfg.Limiter != nil && !e.takeAnswer(w, q) {
		e.ask(w, q)
		return true
	}
	if w.badCost == nil {
		e.cfg.Order.Start(q, m, &w.keyCall)
		if e.cfg.Timed {
			e.pace.charge(m, &w.poolCall)
		}
		w.keyLearner = q.Pace.learned
	}
	w.begin(q, e.take(q, q.first().record))
	e.countRunning(q, 1)
	e.peak = max(e.peak, e.running)
	e.Changed(q)
	return true
}

func (e *Engine[T]) countRunning(q *Queue[T], n int) {
	e.running += n
	q.running += n
	q.Group.stats.Running += n
}
