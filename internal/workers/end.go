package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice"
)

// A phase is how far an Engine is on its way to an end. It only goes up.
type phase int

const (
	open         phase = iota
	draining           // only its own handlers may submit
	shuttingDown       // and nothing more starts
	stopped            // and its handlers are cancelled, or have all returned
)

// advance moves on to a later phase, and turns away the callers who are now waiting in vain.
func (e *Engine) advance(to phase) {
	if to <= e.phase {
		return
	}
	e.phase = to
	for q := range e.queues {
		for j := range q.blocked.All {
			e.turnAway(j, e.closedError())
		}
		if to == draining || q.waiting() == 0 {
			continue
		}
		e.cutOff = true
		for _, j := range q.waitingJobs() {
			if j.fromDo() {
				e.turnAway(j, e.closedError())
			}
		}
	}
}

// stop cancels the handlers. The first error is the one that Drain returns.
func (e *Engine) stop(err error) {
	if e.phase < stopped {
		e.err = cmp.Or(e.err, err)
		e.advance(stopped)
		e.cancel(e.err)
	}
}

// fail stops the Engine because of an error. During a Shutdown it lets the other handlers finish.
func (e *Engine) fail(err error) {
	if e.phase == shuttingDown {
		e.err = cmp.Or(e.err, err)
	} else {
		e.stop(err)
	}
}

// stopIfFinished stops an Engine that is ending, if it has nothing more to wait for.
func (e *Engine) stopIfFinished() {
	if e.busy > 0 || e.reports.Len() > 0 {
		return
	}
	for i := range e.tiers {
		if e.phase == draining && e.tiers[i].stats.Waiting > 0 {
			return
		}
	}
	e.stop(nil)
}

// join runs once the Engine's context has ended, for whatever reason. It cancels the handlers whose
// context is a caller's and not the Engine's, and waits for every goroutine.
func (e *Engine) join() {
	e.lock() // which stops it
	var cancels []context.CancelCauseFunc
	for j := range e.running.All {
		if j.fromDo() && j.caller.cancel != nil {
			cancels = append(cancels, j.caller.cancel)
		}
	}
	e.next() // which turns off the alarm, and gives up any ask
	e.mu.Unlock()
	for _, cancel := range cancels {
		cancel(context.Cause(e.ctx))
	}
	e.wg.Wait()
	e.alarm.Join()
	close(e.done)
}

// Done is closed when the Engine has stopped and its goroutines have been joined.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Seal begins a Drain, and does not wait for its end.
func (e *Engine) Seal() { _ = e.update(func() { e.advance(draining) }) }

// Drain accepts nothing new, waits for the Engine to stop, and returns why it did.
func (e *Engine) Drain(ctx context.Context) error {
	err := e.end(ctx, "Drain", draining)
	if err == nil && e.cutOff {
		return sluice.ErrClosed
	}
	return err
}

// Shutdown starts nothing more, waits for the running handlers, and returns any failure.
func (e *Engine) Shutdown(ctx context.Context) error { return e.end(ctx, "Shutdown", shuttingDown) }

func (e *Engine) end(ctx context.Context, call string, to phase) error {
	handler := e.handlerOf(ctx)
	e.lock()
	if handler.isRunning() {
		e.unlock()
		return errFromHandler(call)
	}
	e.advance(to)
	e.unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-e.done:
		return e.err
	}
}

// close stops the Engine, and returns the jobs that are still to do, in the order accepted.
func (e *Engine) close() []*job {
	_ = e.update(func() { e.stop(sluice.ErrClosed) }) // it fails only if there is nothing to stop
	<-e.done

	e.mu.Lock()
	defer e.mu.Unlock()
	todo := e.unfinished
	e.unfinished = nil
	for q := range e.queues {
		e.unpack(q, q.bare)
		for _, j := range q.waitingJobs() {
			e.dequeue(j)
			todo = append(todo, j)
		}
	}
	return sortBySeq(todo)
}

// causeOf returns the error of a context that has ended, joined with its cause if that differs.
func causeOf(ctx context.Context) error {
	cause := context.Cause(ctx)
	if cause != ctx.Err() { //nolint:errorlint // errors.Is would run user code under the lock
		return errors.Join(ctx.Err(), cause)
	}
	return ctx.Err()
}

// closedError is what callers get once the Engine takes nothing new.
func (e *Engine) closedError() error {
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
