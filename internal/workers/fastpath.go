package workers

import "context"

// This file is an optimisation, and the Engine is complete without it.
//
// A job, and the clock readings that go with it, are most of what a tiny item costs. While
// nothing but Workers limits a pool, an item from Submit needs neither. Such items wait bare in a
// ring, behind all the jobs of the pool's one queue, and a worker runs one after another in the
// job that it has. Whatever else needs them as jobs calls unpack.

// bareItems is the ring, as the Engine sees it.
type bareItems interface {
	pushBare(from *job)
	popBare(into *job)
	popBareJob() *job
}

func (it *Items[T]) pushBare(from *job) { it.bare.Push(*itemOf[T](from)) }
func (it *Items[T]) popBare(into *job)  { *itemOf[T](into) = it.bare.Pop() }
func (it *Items[T]) popBareJob() *job   { return newJob(it.bare.Pop()) }

func (e *Engine) takesBare() bool { return !e.paced && e.cfg.Batch == nil }

// submitBare accepts an item without making a job for it, if it can.
func (it *Items[T]) submitBare(ctx context.Context, item T) bool {
	e := it.Engine
	q := e.lockForBare(ctx)
	if q == nil {
		return false
	}
	it.bare.Push(item)
	e.countBare(q)
	if e.waking || e.busy >= e.cfg.Workers { // a worker is bound to look
		e.mu.Unlock()
	} else {
		e.catchUp()
		e.unlock()
	}
	return true
}

// lockForBare locks the Engine and returns its queue, if that has jobs or bare items already, and
// can take another. Otherwise it returns nil.
func (e *Engine) lockForBare(ctx context.Context) *queue {
	if !e.takesBare() || ctx.Err() != nil {
		return nil
	}
	e.mu.Lock()
	q := e.tiers[0].queues[""]
	if q != nil && q.admits() && e.isOpen() {
		return q
	}
	e.mu.Unlock()
	return nil
}

func (e *Engine) isOpen() bool { return e.phase == open && e.ctx.Err() == nil }

// acceptBare accepts j's item without j, if it can. If not, it leaves no bare item for j to overtake.
func (e *Engine) acceptBare(j *job) bool {
	q := j.queue
	if !e.takesBare() || j.fromDo() {
		e.unpack(q, q.bare)
		return false
	}
	e.items.pushBare(j)
	e.countBare(q)
	return true
}

func (e *Engine) countBare(q *queue) {
	e.seq++
	q.bare++
	q.tier.stats.Admitted++
	q.tier.stats.Waiting++
	q.tier.turns.Include(&q.inTurns, true)
}

// unpack makes jobs of up to n bare items.
func (e *Engine) unpack(q *queue, n int) {
	for range min(n, q.bare) {
		j := e.items.popBareJob()
		q.bare--
		j.queue, j.seq = q, e.seq-int64(q.bare)
		q.fresh.Push(&j.node)
	}
}

// runNextBare ends c, which has succeeded, and makes it the call of the next bare item, if that
// is all that finish, next and start would do. It runs without the lock.
func (e *Engine) runNextBare(c *call) bool {
	q, j := c.queue, c.jobs[0]
	if !e.takesBare() || j.caller != nil || j.tries > 1 {
		return false
	}
	e.mu.Lock()
	switch {
	case q.bare == 0, q.bare != q.waiting(): // a job is next, or may be soon
	case e.pacer.due(e.now()) > e.now(), e.pacer.probe.Refusing():
	case e.phase >= closing, e.ctx.Err() != nil, e.busy > e.cfg.Workers:
	default:
		e.items.popBare(j)
		q.bare--
		j.seq = e.seq - int64(q.bare)
		c.handler.running = false
		q.tier.stats.Completed++
		q.tier.stats.Waiting--
		if q.bare == 0 || q.blocked.Len() > 0 {
			e.changed(q)
		}
		e.mu.Unlock()
		c.handler = &handlerContext{Context: e.ctx, engine: e, attempt: 1, running: true}
		return true
	}
	e.mu.Unlock()
	return false
}
