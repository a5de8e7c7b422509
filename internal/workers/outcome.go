package workers

import (
	"errors"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/retry"
)

// An outcome is what a handler returned.
type outcome struct {
	err   error
	again *retry.Error // its request for another try, if any
}

// refused reports that the handler returned a RetryAfter.
func (o outcome) refused() bool { return o.again != nil && !o.again.Backoff }

// outcomeOf unwraps err, and reads the cost of any next try. Both run the user's code, so call it
// without the lock.
func (e *Engine) outcomeOf(j *job, err error) outcome {
	if err == nil {
		return outcome{}
	}
	again, _ := errors.AsType[*retry.Error](err)
	if again != nil {
		j.cost = e.items.cost(j)
	}
	return outcome{err, again}
}

// finish ends a call of the handler: it tells the limits, and ends each job or puts it back.
func (e *Engine) finish(c *call) {
	q := c.queue
	c.handler.running = false
	q.lastEnd = e.now()
	if c.started != untimed {
		q.took.Note(e.now()-c.started, c.jobs[0].deadline())
	}
	e.finishRiders(c)
	verdict := e.tellLimits(c)

	reports := e.reports.Len()
	for i, j := range c.jobs {
		o := c.outcome
		if c.each != nil {
			o = c.each[i]
		}
		if o.again == nil {
			e.endJob(j, o.err)
		} else {
			e.tryAgain(j, o, verdict)
		}
	}
	e.freeWorker(q, reports)
}

// endJob ends a job that counts as running: with nil, or with its final error.
func (e *Engine) endJob(j *job, err error) {
	stats := &j.queue.tier.stats
	j.node.Remove()
	switch {
	case err == nil:
		stats.Completed++
	case j.fromDo():
		stats.Failed++
	case e.cfg.OnError == nil:
		stats.Failed++
		e.unfinished = append(e.unfinished, j)
		e.fail(err)
	default:
		e.report(report{job: j, err: err}) // it counts as running until OnError has heard
		return
	}
	stats.Running--
	e.answer(j, err)
}

// tryAgain obeys a RetryAfter or a Backoff: it puts the job back, or ends it if it gets no other try.
func (e *Engine) tryAgain(j *job, o outcome, verdict adapt.Verdict) {
	q := j.queue
	if verdict.UsesAttempt || o.again.Backoff {
		j.attempts++
	}
	wait, final := e.cfg.Retry.Wait(o.err, o.again, int(j.attempts))
	callerErr := e.cannotWait(j)
	switch {
	case e.phase == stopped, e.phase == shuttingDown && j.fromDo():
		final = retry.Final("as the pool stopped", o.err, sluice.ErrClosed)
	case final == nil && callerErr != nil:
		final = retry.Final("as its caller could wait no longer", o.err, callerErr)
	}
	if final != nil {
		e.endJob(j, final)
		return
	}

	if o.again.Backoff {
		j.due = arith.Add(e.now(), wait)
		q.delayed.Push(&j.node)
	} else {
		e.unpack(q, verdict.Behind)
		q.putBack(j, verdict.Behind)
	}
	q.tier.stats.Running--
	e.beginWait(j)
	e.watchDeadline(j)
}
