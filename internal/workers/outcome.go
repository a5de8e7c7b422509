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

// outcomeOf unwraps err, and reads the cost of any next try. Both run the user's code.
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

// finish ends a call of the handler.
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
			e.settle(j, o.err)
		} else if err := e.tryAgain(j, o, verdict); err != nil {
			e.settle(j, err)
		}
	}
	e.freeWorker(q, reports)
}

// settle ends a job that counts as running: with nil, or with its final error.
func (e *Engine) settle(j *job, err error) {
	stats := &j.queue.tier.stats
	j.node.Remove()
	switch {
	case err == nil:
		stats.Completed++
	case j.fromDo():
		stats.Failed++
	case e.cfg.OnError == nil:
		stats.Failed++
		e.left = append(e.left, j)
		e.fail(err)
	default:
		e.report(report{job: j, err: err})
		return
	}
	stats.Running--
	j.answer(err)
}

// tryAgain obeys a RetryAfter or a Backoff. It returns nil if it has put the job back, and
// otherwise the job's final error.
func (e *Engine) tryAgain(j *job, o outcome, verdict adapt.Verdict) error {
	q := j.queue
	if verdict.UsesAttempt || o.again.Backoff {
		j.attempts++
	}
	wait, final := e.cfg.Retry.Wait(o.err, o.again, int(j.attempts))
	switch hopeless := e.hopeless(j); {
	case e.phase == stopped, e.phase == closing && j.fromDo():
		return retry.Final("as the pool stopped", o.err, sluice.ErrClosed)
	case final != nil:
		return final
	case hopeless != nil:
		return retry.Final("as its caller could wait no longer", o.err, hopeless)
	case o.again.Backoff:
		j.due = arith.Add(e.now(), wait)
		q.delayed.Push(&j.node)
	default:
		e.unpack(q, verdict.Behind)
		q.putBack(j, verdict.Behind)
	}
	q.tier.stats.Running--
	e.beginWait(j)
	e.watchDeadline(j)
	return nil
}
