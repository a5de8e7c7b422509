package workers

import (
	"cmp"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/keeper"
)

// Batch is pool.Batch.
type Batch struct {
	Size   int
	Linger time.Duration
	// Split returns the error of each of n items, given their handler's, which is not nil.
	Split func(err error, n int) []error
}

// lingersUntil returns until when j, the first of its queue, waits for a fuller batch.
func (e *Engine) lingersUntil(j *job) time.Duration {
	b, q := e.cfg.Batch, j.queue
	if b == nil || q.ready() >= b.Size {
		return 0
	}
	if e.phase > open || !q.tier.hasRoom() { // no more can come
		return 0
	}
	return arith.Add(j.accepted, b.Linger)
}

// batchOf appends to jobs, which is empty, those of the call that begins with first.
func (e *Engine) batchOf(jobs []*job, first *job) []*job {
	switch {
	case e.cfg.Batch == nil:
		return append(jobs, first)
	case e.quota != nil:
		return append(jobs, e.ask.batch...)
	}
	return e.fill(jobs, first, e.cfg.Batch.Size)
}

// fill appends to batch, which is empty, first and the jobs that follow it, up to size in all. If
// first is fresh, it was chosen over the retries, and they stay behind.
func (e *Engine) fill(batch []*job, first *job, size int) []*job {
	batch = append(batch, first)
	join := func(j *job) (hasRoom bool) {
		if len(batch) < size && j != first && e.cannotWait(j) == nil {
			batch = append(batch, j)
		}
		return len(batch) < size
	}
	if first.tries > 0 {
		first.queue.again.Ascend(join)
	}
	first.queue.fresh.All(join)
	return batch
}

// askForBatch turns want, which is for one job, into an ask for the batch that begins with it.
//
// A batch is filled when its token comes, but a Quota must be told the cost beforehand. So an ask
// stays as it is while it is out. If more items have come by the time that it is granted, it goes
// back for a larger one. That happens only once, or a steady trickle might never start.
func (e *Engine) askForBatch(want *ask) {
	a, size := e.ask, e.cfg.Batch.Size
	switch {
	case a == nil:
	case !a.answered:
		want.batch, want.request.Cost = a.batch, a.request.Cost
		return
	case a.refilled, a.isDenied(): // it may lose the jobs that have left, but may not grow
		size = len(a.batch)
	}
	want.refilled = a.isGranted()
	want.batch, want.request.Cost = e.affordable(e.fill(nil, want.first, size))
}

// affordable returns as many of the jobs as the Quota can hold at once, and their cost. A job that
// it can never hold is a batch of its own, and so fails alone.
func (e *Engine) affordable(jobs []*job) ([]*job, map[string]int) {
	cost, withNext := make(map[string]int), make(map[string]int)
	for i, j := range jobs {
		own := maps.Clone(j.cost)
		delete(own, keeper.Calls) // the whole batch is one call
		for unit, n := range own {
			withNext[unit] += n
		}
		if !e.quota.Holds(own) || !e.quota.Holds(withNext) {
			if i == 0 {
				return jobs[:1], own
			}
			return jobs[:i], cost
		}
		maps.Copy(cost, withNext)
	}
	return jobs, cost
}

// handleBatch calls the handler, without the lock.
func (e *Engine) handleBatch(c *call) {
	err := e.items.handleBatch(e.contextFor(c), c.jobs, c.riders.items)
	if err == nil {
		return
	}
	errs := e.cfg.Batch.Split(err, len(c.jobs)+c.riders.n)
	if cmp.Or(errs...) == nil {
		return
	}
	e.unpackRiders(c)
	for i, err := range errs {
		c.each = append(c.each, e.outcomeOf(c.jobs[i], err))
	}
	c.outcome = wholeOutcome(c.each)
}

// wholeOutcome is what the limits hear of a batch. It has succeeded if any item has. Otherwise it
// was refused if any item was, for the longest time that one names.
func wholeOutcome(each []outcome) outcome {
	for _, o := range each {
		if o.err == nil {
			return o
		}
	}
	refusal := longestRefusal(each)
	if refusal.refused() {
		return refusal
	}
	return each[0]
}

// longestRefusal returns the RetryAfter with the longest time, or if there is none, a success.
func longestRefusal(each []outcome) (longest outcome) {
	for _, o := range each {
		if o.refused() && (longest.again == nil || o.again.After > longest.again.After) {
			longest = o
		}
	}
	return longest
}
