package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/pace"
)

// ending is how far an Engine is on its way to an end. Stopped implies closing, and closing sealed.
type ending[T any] struct {
	sealed     bool // only its own handlers may submit
	closing    bool // nothing more starts
	stopped    bool // its handlers are cancelled, or have all returned
	err        error
	unfinished bool          // a Shutdown left accepted items unstarted
	left       []leftover[T] // failed or interrupted, for Close
}

// Done is closed when the Engine has stopped and its goroutines have been joined.
func (e *Engine[T]) Done() <-chan struct{} { return e.done }

// Seal begins a Drain, and does not wait for its end.
func (e *Engine[T]) Seal() { _ = e.Update(func(pace.Moment) { e.seal() }) }

// Drain accepts nothing new, waits for the Engine to stop, and returns why it did.
func (e *Engine[T]) Drain(ctx context.Context) error {
	if err := e.end(ctx, "Drain", e.seal); err != nil {
		return err
	}
	if e.err == nil && e.unfinished {
		return sluice.ErrClosed
	}
	return e.err
}

// Shutdown starts nothing more, waits for the running handlers, and returns any failure.
func (e *Engine[T]) Shutdown(ctx context.Context) error {
	if err := e.end(ctx, "Shutdown", e.stopStarting); err != nil {
		return err
	}
	return e.err
}

// end calls begin under the lock, and waits until the Engine has stopped or ctx ends.
func (e *Engine[T]) end(ctx context.Context, call string, begin func()) error {
	handler, fromHandler := e.handlerOf(ctx), false
	e.View(func() { fromHandler = handler.isRunning() })
	if fromHandler {
		return errFromHandler(call)
	}
	_ = e.Update(func(pace.Moment) { begin() }) // it fails only if there is nothing left to begin
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-e.done:
		return nil
	}
}

// Close stops the Engine and returns what is still to do, by tier or key, in the order accepted.
func (e *Engine[T]) Close() (todo map[string][]T) {
	_ = e.Update(func(pace.Moment) {
		e.err = cmp.Or(e.err, sluice.ErrClosed)
		e.stop()
	})
	<-e.done

	e.mu.Lock()
	defer e.mu.Unlock()
	for q := range e.cfg.Order.Queues() {
		e.left = append(e.left, e.empty(q)...)
	}
	if len(e.left) > 0 {
		todo = make(map[string][]T)
	}
	for _, o := range sortBySeq(e.left) {
		todo[o.queue.name()] = append(todo[o.queue.name()], o.item)
	}
	e.left = nil
	return todo
}

func sortBySeq[T any](jobs []leftover[T]) []leftover[T] {
	slices.SortFunc(jobs, func(a, b leftover[T]) int { return cmp.Compare(a.seq, b.seq) })
	return jobs
}

// keep sets a job aside for Close to return.
func (e *Engine[T]) keep(q *Queue[T], j *job[T]) { e.left = append(e.left, leftover[T]{q, *j}) }

// interrupted reports that j's handler, if it is running, has been cancelled.
func (e *Engine[T]) interrupted(j *job[T]) bool { return e.hasStopped() || j.seq >= e.cutoff }

// fail ends the work because of an error that came of j. During a Shutdown it lets the
// other handlers finish.
func (e *Engine[T]) fail(j *job[T], err error) {
	switch {
	case e.interrupted(j):
	case e.cfg.FailInOrder != nil:
		e.failInOrder(j, err)
	case e.closing:
		e.err = cmp.Or(e.err, err)
	default:
		e.err = err
		e.stop()
	}
}

// seal turns away new and blocked submitters, except the Engine's own handlers.
func (e *Engine[T]) seal() {
	if e.sealed {
		return
	}
	e.sealed = true
	for q := range e.cfg.Order.Queues() {
		if q.blocked.Len() > 0 {
			q.blocked.WakeAll(e.closedError())
			e.reorder(q)
		}
	}
}

// stopStarting also turns away the callers of Do whose items are not running.
func (e *Engine[T]) stopStarting() {
	e.seal()
	e.closing = true
	for e.waitingDos.Len() > 0 {
		s := e.waitingDos.Front().Value
		e.turnAway(s.queue, s.record, e.closedError())
		e.unfinished = true
	}
	e.review(&e.first, nil)
	e.review(&e.lower, nil)
}

// stopIfFinished stops a sealed Engine that has nothing more to wait for.
func (e *Engine[T]) stopIfFinished() bool {
	if !e.stopped && e.running == 0 && e.drops.Len() == 0 && (e.closing || e.waiting == 0) {
		e.stop()
	}
	return e.stopped
}

func (e *Engine[T]) stop() {
	e.stopStarting()
	e.stopped = true
	e.unfinished = e.unfinished || e.waiting > 0
	e.cancel(e.err)
	for w := range e.workers {
		if c := w.job.caller(); c != nil && c.canEnd && w.step == handling {
			c.ctx.cancel(context.Cause(e.ctx))
		}
	}
	e.idle = 0
	e.parked.Broadcast()
}

func (e *Engine[T]) hasStopped() bool {
	e.noticeContext()
	return e.stopped
}

// noticeContext stops the Engine if New's context has ended, without waiting for join to run.
func (e *Engine[T]) noticeContext() {
	err := e.ctx.Err()
	if err == nil || e.stopped {
		return
	}
	if cause := context.Cause(e.ctx); cause != err { //nolint:errorlint // errors.Is would run user code under the lock
		err = errors.Join(err, cause)
	}
	e.err = cmp.Or(e.err, err)
	e.stop()
}

// join runs once the Engine's context has ended, for whatever reason.
func (e *Engine[T]) join() {
	e.catchUp() // stops it, and turns the alarm off
	e.wg.Wait()
	e.loop.Join()
	close(e.done)
}

// closedError is what callers get once the Engine takes nothing new.
func (e *Engine[T]) closedError() error {
	if e.err == nil || e.err == sluice.ErrClosed { //nolint:errorlint // a wrapped ErrClosed is a cause worth naming
		return sluice.ErrClosed
	}
	return &stoppedError{e.err}
}

// stoppedError is ErrClosed with the reason. fmt.Errorf would call the reason's Error
// method, which is user code, under the lock.
type stoppedError struct{ cause error }

func (e *stoppedError) Error() string   { return fmt.Sprintf("%v: %v", sluice.ErrClosed, e.cause) }
func (e *stoppedError) Unwrap() []error { return []error{sluice.ErrClosed, e.cause} }
