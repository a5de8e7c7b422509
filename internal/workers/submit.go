package workers

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/waitq"
)

// A submission is a caller who is blocked: for room, or in Do. The Engine accepts its
// item on its behalf when there is room, so nobody slips in first.
type submission[T any] struct {
	queue   *Queue[T]
	item    T
	record  *record[T]
	arrival int64
}

// A caller waits in Do for one job.
type caller[T any] struct {
	ctx      lazyContext // as given to Do, but the Engine can cancel it too
	canEnd   bool        // the context given to Do can end; otherwise the handler gets the Engine's Done
	deadline time.Time
	waiter   *waitq.Waiter[submission[T]]
	hasJob   bool          // its item has been accepted,
	accepted time.Duration // at this time
}

// Submit accepts an item. If there is no room, it waits for some if block is set,
// and otherwise fails with ErrFull.
func (e *Engine[T]) Submit(ctx context.Context, tier, key string, item T, block bool) error {
	var r *record[T]
	if e.cfg.Cost != nil {
		r = &record[T]{cost: e.cfg.Cost(item)}
	}
	q, fanOut, err := e.enter(ctx, tier, key)
	if err != nil {
		return err
	}
	switch {
	// A handler that waited for room could be waiting for itself.
	case e.mayAccept(q), block && fanOut:
		e.accept(q, item, r)
	case block:
		return e.await(ctx, e.block(q, item, r))
	default:
		q.Group.stats.Refused++
		err = sluice.ErrFull
	}
	if e.timed() {
		e.Changed(q)
		if !e.waking { // otherwise a worker is about to look anyway
			e.loop.Serve()
		}
	} else if q.ready > 0 && e.running < e.cfg.Workers && !e.closing {
		e.wakeOne() // all that the loop would do, with nothing but the workers as a limit
	}
	e.mu.Unlock()
	return err
}

// Do accepts an item, and returns its final error.
func (e *Engine[T]) Do(ctx context.Context, tier, key string, item T) error {
	both := &struct { // in one allocation
		record[T]
		caller[T]
	}{}
	r, c := &both.record, &both.caller
	r.do, c.ctx.Context, c.canEnd = c, ctx, ctx.Done() != nil
	if c.canEnd {
		defer c.ctx.cancel(nil)
		c.deadline, _ = ctx.Deadline()
	}
	if e.cfg.Cost != nil {
		r.cost = e.cfg.Cost(item)
	}
	q, fromHandler, err := e.enter(ctx, tier, key)
	if err != nil {
		return err
	}
	if fromHandler {
		e.Changed(q) // so that a key which enter has just made is forgotten again
		e.loop.Serve()
		e.mu.Unlock()
		return errFromHandler("Do")
	}
	accepted := e.mayAccept(q)
	c.waiter = e.block(q, item, r)
	if accepted {
		e.acceptFrom(c.waiter)
	}
	return e.await(ctx, c.waiter)
}

func errFromHandler(call string) error {
	return check.Invalid(call, "it would deadlock when called from one of the same pool's handlers")
}

// enter locks the Engine and finds a submission's queue. After an error it is unlocked.
func (e *Engine[T]) enter(ctx context.Context, tier, key string) (q *Queue[T], fromHandler bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	handler := e.handlerOf(ctx)
	e.mu.Lock()
	fromHandler = handler.isRunning()
	if e.hasStopped() || e.sealed && !fromHandler {
		err = e.closedError()
	} else {
		e.observe()
		q, err = e.cfg.Order.Queue(tier, key, e.loop.Last())
	}
	if err != nil {
		e.mu.Unlock()
	}
	return q, fromHandler, err
}

func (q *Queue[T]) hasRoom() bool { return q.limit == 0 || q.waiting < q.limit }

// hasRoom reports whether g can take another item. Drops that OnDrop has yet to hear of take
// up room too, so that they cannot pile up. The first Limit of them do not, so that OnDrop
// has room to submit them again.
func (e *Engine[T]) hasRoom(g *Group[T]) bool {
	over := g.stats.Waiting + max(g.unreported-g.Limit, 0) - g.Limit
	return over < 0 || over < e.startingSoon()
}

// mayAccept reports that there is room in q, and that nobody is waiting for it.
func (e *Engine[T]) mayAccept(q *Queue[T]) bool {
	return q.hasRoom() && q.Group.wantRoom.Len() == 0 && e.hasRoom(q.Group)
}

// startingSoon returns how many waiting items are as good as started: nothing holds
// them but the moment it takes a free worker to arrive. They need no room.
func (e *Engine[T]) startingSoon() int {
	if e.timed() || e.closing {
		return 0
	}
	return max(e.cfg.Workers-e.running, 0)
}

// block lines a caller up for room in q.
func (e *Engine[T]) block(q *Queue[T], item T, r *record[T]) *waitq.Waiter[submission[T]] {
	e.arrivals++
	return e.callers.Join(&q.blocked, submission[T]{q, item, r, e.arrivals})
}

// await unlocks the Engine, and blocks until w has its answer.
func (e *Engine[T]) await(ctx context.Context, w *waitq.Waiter[submission[T]]) error {
	e.Changed(w.Value.queue)
	e.loop.Serve()
	return e.callers.Wait(ctx, &e.mu.Mutex, w, e.gaveUp)
}

// acceptBlocked gives the room in g to blocked callers. A queue that is full by its
// own limit is not in wantRoom, so it holds up no other.
func (e *Engine[T]) acceptBlocked(g *Group[T]) {
	for g.wantRoom.Len() > 0 && e.hasRoom(g) {
		q := *g.wantRoom.Min()
		e.acceptFrom(q.blocked.Front())
		e.reorder(q)
	}
}

// acceptFrom accepts the item of a blocked caller. One in Do then waits for its outcome.
func (e *Engine[T]) acceptFrom(w *waitq.Waiter[submission[T]]) {
	s := &w.Value
	e.accept(s.queue, s.item, s.record)
	if c := s.record.caller(); c != nil {
		c.hasJob, c.accepted = true, e.loop.Last().Now
		e.waitingDos.Push(w)
	} else {
		w.Wake(nil)
	}
}

// gaveUp hears of a caller whose context has ended, unless its item is running.
func (e *Engine[T]) gaveUp(s submission[T]) {
	e.observe()
	if c := s.record.caller(); c != nil && c.hasJob {
		e.withdraw(s.queue, s.record)
	}
	e.Changed(s.queue)
	e.loop.Serve()
}

// turnAway ends a Do whose item is waiting. Call Changed afterwards.
func (e *Engine[T]) turnAway(q *Queue[T], r *record[T], err error) {
	e.withdraw(q, r)
	r.do.waiter.Wake(err)
}

// ended returns the error of a caller whose context has ended, or whose deadline has come
// though the context's timer has yet to fire. c may be nil.
func (c *caller[T]) ended() error {
	if c == nil || !c.canEnd {
		return nil
	}
	if err := c.ctx.Context.Err(); err != nil || c.deadline.IsZero() || time.Until(c.deadline) > 0 {
		return err
	}
	return context.DeadlineExceeded
}
