package workers

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/pace"
)

// evict takes the oldest job out of q. It returns the job, unless it came from Do, whose
// caller gets ErrDropped.
func (e *Engine[T]) evict(q *Queue[T]) (_ leftover[T], ok bool) {
	r := q.oldest().record
	if r.caller() != nil {
		e.turnAway(q, r, sluice.ErrDropped)
		return leftover[T]{}, false
	}
	return leftover[T]{q, e.take(q, r)}, true
}

// empty evicts every job of q.
func (e *Engine[T]) empty(q *Queue[T]) (jobs []leftover[T]) {
	for q.waiting > 0 {
		if j, ok := e.evict(q); ok {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// shed drops the oldest item of q, for its caller or OnDrop to hear of.
func (e *Engine[T]) shed(q *Queue[T]) {
	if j, ok := e.evict(q); ok {
		e.drops.Push(j)
		q.Group.stats.Dropped++
		q.Group.unreported++
		if e.drops.Len() == 1 {
			e.wg.Go(e.reportDrop)
		}
	}
	e.Changed(q)
}

// reportDrop hands the drops to OnDrop one at a time, even after the Engine has stopped.
func (e *Engine[T]) reportDrop() {
	e.mu.Lock()
	d := *e.drops.At(0)
	e.mu.Unlock()
	Catch(func() { e.cfg.OnDrop(d.queue.name(), d.item, sluice.ErrDropped) }, func(panicked *sluice.PanicError) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if panicked != nil {
			e.fail(&d.job, panicked)
		}
		e.drops.Pop()
		if e.drops.Len() > 0 {
			e.wg.Go(e.reportDrop)
		}
		e.observe()
		d.queue.Group.unreported--
		e.acceptBlocked(d.queue.Group)
		e.loop.Serve()
	})
}

// Remove drops the waiting and delayed items of the queue that find returns, if any,
// and returns those that did not come from Do, in the order accepted.
func (e *Engine[T]) Remove(find func() *Queue[T]) (items []T) {
	_ = e.Update(func(pace.Moment) { // once it has stopped, the items are for Close to return
		q := find()
		if q == nil {
			return
		}
		removed := e.empty(q)
		q.Group.stats.Dropped += uint64(len(removed))
		for _, o := range sortBySeq(removed) {
			items = append(items, o.item)
		}
		e.Changed(q)
	})
	return items
}
