package workers

import (
	"errors"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/retry"
)

// noteOutcome ends a call of the handler. If OnError is to hear of the item first, it
// returns the item's error, and the item counts as running until noteReport.
func (e *Engine[T]) noteOutcome(w *worker[T], err error) (report error) {
	q, j := w.queue, &w.job
	w.current = nil
	if err != nil {
		e.loop.Read()
		if j.record == nil {
			j.record = new(record[T])
		}
		if w.badCost == nil {
			j.tries++
		}
	}
	verdict := e.tellLimits(w, err)
	if w.again != nil {
		err = e.tryAgain(w, err, verdict)
	}

	switch c := j.caller(); {
	case err == nil && w.again != nil: // it is back in its queue
	case err == nil:
		q.Group.stats.Completed++
		if c != nil {
			c.waiter.Wake(nil)
		}
	case c != nil:
		q.Group.stats.Failed++
		c.waiter.Wake(err)
	case e.cfg.OnError == nil:
		q.Group.stats.Failed++
		e.keep(q, j)
		e.fail(j, err)
	case e.interrupted(j):
		e.keep(q, j)
	default:
		e.Changed(q)
		return err
	}
	e.countRunning(q, -1)
	e.Changed(q)
	return nil
}

// tellLimits tells the Quota and the adaptive limits how a call went. For a refusal it
// returns the verdict of the key's limit if that is adaptive, or else of the overall one.
func (e *Engine[T]) tellLimits(w *worker[T], err error) adapt.Verdict {
	verdict := adapt.Verdict{UsesAttempt: true}
	if !e.cfg.Timed || w.badCost != nil {
		return verdict
	}
	now, refused := e.loop.Last().Now, w.again != nil && !w.again.Backoff
	var pause time.Duration
	var overall, ofKey *adapt.History
	if refused {
		pause, overall, ofKey = w.again.After, &w.job.refusals, &w.job.keyRefusals
	}
	switch {
	case w.grant == nil:
	case err == nil:
		w.grant.Accepted()
	case refused:
		verdict = w.grant.Refused(keeper.Refusal{After: pause, Narrow: e.cfg.PauseKey, History: overall})
	default:
		w.grant.Ignore()
	}
	if pause > e.cfg.Retry.Longest() {
		pause = 0 // not obeyed here, though a Quota goes by its own MaxPause
	}
	tell := func(c *adapt.Controller, call *adapt.Call, wait time.Duration, item *adapt.History) {
		switch {
		case c == nil:
		case err == nil:
			c.Accepted(now, *call)
		case refused:
			verdict = c.Refused(now, *call, wait, item)
		default:
			c.Ignore(*call)
		}
	}
	if e.cfg.PauseKey {
		tell(e.pace.learned, &w.poolCall, 0, overall) // the other keys do not wait
	} else {
		tell(e.pace.learned, &w.poolCall, pause, overall)
	}
	tell(w.keyLearner, &w.keyCall, pause, ofKey)
	w.queue.lastAnswer = now
	return verdict
}

// tryAgain obeys a RetryAfter or a Backoff. It returns nil if it has put the item back,
// and otherwise the item's final error.
func (e *Engine[T]) tryAgain(w *worker[T], err error, verdict adapt.Verdict) error {
	q, j, again, now := w.queue, w.job, w.again, e.loop.Last().Now
	if e.interrupted(&j) {
		return retry.Final("as the pool stopped", err, sluice.ErrClosed)
	}
	// The upstream has asked for the pause, whatever becomes of this item.
	if !again.Backoff && again.After <= e.cfg.Retry.Longest() {
		paused := &e.pace
		if e.cfg.PauseKey {
			paused = &q.Pace
		}
		paused.Pause(arith.Add(now, again.After))
	}
	if verdict.UsesAttempt {
		j.attempts++
	}
	wait, final := e.cfg.Retry.Wait(err, again, j.attempts)
	if final != nil {
		return final
	}
	if c := j.caller(); c != nil {
		if e.closing {
			return retry.Final("as the pool stopped", err, sluice.ErrClosed)
		}
		if ended := c.ended(); ended != nil {
			return retry.Final("as its caller left", err, ended)
		}
		e.waitingDos.Push(c.waiter)
	}
	if again.Backoff {
		e.delay(q, j, arith.Add(now, wait))
	} else {
		e.putBack(q, j, verdict.Behind)
	}
	return nil
}

// errNotReported is the result of a call of OnError that was not made.
var errNotReported = errors.New("the pool stopped first")

// callOnError runs without the lock. It holds its worker, so a slow OnError slows the
// pool down instead of piling up items. noteReport ends its turn.
func (w *worker[T]) callOnError() error {
	e := w.engine
	e.errorTurn <- struct{}{}
	if e.ctx.Err() != nil || w.Err() != nil { // w has its own context only with FailInOrder
		return errNotReported
	}
	return e.cfg.OnError(&sluice.ItemError{Key: w.queue.name(), Item: w.job.item, Attempts: w.job.tries, Err: w.failure})
}

// noteReport ends an item with what OnError returned.
func (e *Engine[T]) noteReport(w *worker[T], err error) {
	q := w.queue
	if err != errNotReported { //nolint:errorlint // never wrapped
		q.Group.stats.Failed++
	}
	if err != nil {
		e.keep(q, &w.job)
		e.fail(&w.job, err)
	}
	<-e.errorTurn
	e.countRunning(q, -1)
	e.Changed(q)
}
