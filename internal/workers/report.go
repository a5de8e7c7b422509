package workers

import "github.com/sluice/sluice"

// A report is a job that OnError or OnDrop is to hear of. They hear of one at a time, in order.
type report struct {
	job         *job
	err         error // for OnError; nil for OnDrop
	holdsWorker bool
}

// shed drops a job that has waited past its tier's MaxWait.
func (e *Engine) shed(j *job) {
	if !j.fromDo() {
		j.queue.tier.unreported++
		e.report(report{job: j})
	}
	e.turnAway(j, sluice.ErrDropped)
}

// report lines r up for its callback.
func (e *Engine) report(r report) {
	e.reports.Push(r)
	if e.reports.Len() == 1 {
		e.wg.Go(func() { e.deliver(r) })
	}
}

// freeWorker gives back the worker of jobs that have just ended. reportsBefore is how many reports
// there were until then.
//
// Failures would pile up without bound behind a slow OnError. So if the jobs have added reports,
// the last of those keeps the worker until OnError has heard of it.
func (e *Engine) freeWorker(q *queue, reportsBefore int) {
	n := e.reports.Len()
	if n > reportsBefore {
		e.reports.At(n - 1).holdsWorker = true
		e.changed(q)
	} else {
		e.holdWorkers(q, -1)
	}
}

// deliver calls OnError or OnDrop for r, the first of the reports, and then starts on the next.
// Each has a goroutine of its own, since the callback may call runtime.Goexit.
func (e *Engine) deliver(r report) {
	j, heard, err := r.job, false, r.err
	Catch(func() {
		switch {
		case r.err == nil:
			e.items.dropped(j.queue.name(), j)
		case e.ctx.Err() == nil: // otherwise the pool has stopped, and the job is for Close
			heard = true
			err = e.cfg.OnError(&sluice.ItemError{Key: j.queue.name(), Item: e.items.value(j), Attempts: int(j.tries), Err: r.err})
		}
	}, func(panicked *sluice.PanicError) {
		if panicked != nil {
			err = panicked
		}
		e.lock()
		defer e.unlock()
		e.reported(e.reports.Pop(), heard, err)
		if e.reports.Len() > 0 {
			next := *e.reports.At(0)
			e.wg.Go(func() { e.deliver(next) })
		}
	})
}

// reported ends a report. heard says that OnError was called, and any err stops the Engine.
func (e *Engine) reported(r report, heard bool, err error) {
	q := r.job.queue
	if err != nil {
		e.fail(err)
	}
	if r.err == nil {
		q.tier.unreported--
		e.letIn(q.tier)
		return
	}
	q.tier.stats.Running--
	if heard {
		q.tier.stats.Failed++
	}
	if err != nil {
		e.unfinished = append(e.unfinished, r.job)
	}
	if r.holdsWorker {
		e.holdWorkers(q, -1)
	}
}
