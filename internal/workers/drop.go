package workers

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/pace"
)

// shed drops the oldest item of q, for its caller or OnDrop to hear of.
func (e *Engine[T]) shed(q *Queue[T]) {
	if j := q.oldest(); j.caller() != nil {
		e.turnAway(q, j.record, sluice.ErrDropped)
	} else {
		e.drops.Push(leftover[T]{q, e.take(q, j.record)})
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
		if e.drops.Pop(); e.drops.Len() > 0 {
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
		removed := e.empty(nil, q, sluice.ErrDropped)
		q.Group.stats.Dropped += uint64(len(removed))
		for _, o := range inOrder(removed) {
			items = append(items, o.item)
		}
		e.Changed(q)
	})
	return items
}
