package workers

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
)

// This file is an optimisation, and the Engine is complete without it.
//
// A job, and the look at every limit that goes with it, are most of what a tiny item costs. Two
// kinds of Pool need neither for an item from Submit, which then waits bare in a ring, behind all
// the jobs of the pool's one queue:
//
//   - While nothing but Workers limits a pool, a worker runs one bare item after another in the
//     job that it has.
//   - A batch that is not charged to a Quota is one start, whatever it holds. So bare items ride
//     along with its first job, and get jobs of their own only if something fails.
//
// Whatever else needs them as jobs calls unpack. The bare items are always the latest accepted, so
// the seq of each follows from the Engine's.

// fastPath is an Engine's state for this file.
type fastPath struct {
	queue    *queue                        // nil if no item may be bare
	accepted container.Ring[time.Duration] // of each bare item, if they are batched
	contexts []handlerContext              // not yet used; allocating them singly would cost more than all the rest
}

// riders are the bare items of a batch.
type riders struct {
	items    any // a []T
	n        int
	firstSeq int64
}

// bareItems is the ring, as the Engine sees it.
type bareItems interface {
	pushBare(from *job)
	popBare(into *job)
	popBareJob() *job
	popRiders(n int) any
	riderJob(riders any, i int) *job
}

func (it *Items[T]) pushBare(from *job)           { it.bare.Push(*itemOf[T](from)) }
func (it *Items[T]) popBare(into *job)            { *itemOf[T](into) = it.bare.Pop() }
func (it *Items[T]) popBareJob() *job             { return newJob(it.bare.Pop()) }
func (*Items[T]) riderJob(riders any, i int) *job { return newJob(riders.([]T)[i]) }

func (it *Items[T]) popRiders(n int) any {
	items := make([]T, n)
	for i := range items {
		items[i] = it.bare.Pop()
	}
	return items
}

func (e *Engine) initFastPath() {
	if !e.paced || e.cfg.Batch != nil && e.quota == nil {
		e.fast.queue = e.queueOf(&e.tiers[0], "")
	}
}

// submitBare accepts an item without making a job for it, if it can.
func (it *Items[T]) submitBare(ctx context.Context, item T) bool {
	if !it.Engine.lockForBare(ctx) {
		return false
	}
	it.bare.Push(item)
	it.Engine.unlockForBare()
	return true
}

// lockForBare reports whether the Engine can take a bare item, and if so leaves it locked.
func (e *Engine) lockForBare(ctx context.Context) bool {
	if e.fast.queue == nil || ctx.Err() != nil {
		return false
	}
	e.mu.Lock()
	if e.phase == open && e.ctx.Err() == nil && e.fast.queue.admits() {
		return true
	}
	e.mu.Unlock()
	return false
}

// unlockForBare accepts the item that was just pushed. It spares the look for a job to start,
// unless this item could change the answer.
func (e *Engine) unlockForBare() {
	q, b := e.fast.queue, e.cfg.Batch
	workerFree := !e.spawning && e.busy < e.cfg.Workers
	if workerFree || b != nil {
		e.clock.Read()
	}
	e.countBare(q)
	// An item in the middle of a batch changes nothing, unless it fills the queue and so ends a Linger.
	midBatch := b != nil && q.ready() > 1 && q.ready() != b.Size
	if workerFree && (!midBatch || !q.tier.hasRoom()) {
		e.unlock()
	} else {
		e.mu.Unlock()
	}
}

// acceptBare accepts j's item without j, if it can. If not, it leaves no bare item for j to overtake.
func (e *Engine) acceptBare(j *job) bool {
	q := j.queue
	if e.fast.queue == nil || j.fromDo() {
		e.unpack(q, q.bare)
		return false
	}
	e.items.pushBare(j)
	e.countBare(q)
	return true
}

// countBare is accept, for an item that has been pushed on the ring.
func (e *Engine) countBare(q *queue) {
	e.seq++
	q.bare++
	q.tier.stats.Admitted++
	q.tier.stats.Waiting++
	q.tier.turns.Include(&q.inTurns, true)
	if e.cfg.Batch != nil {
		e.fast.accepted.Push(e.now())
	}
}

// unpack makes jobs of up to n bare items.
func (e *Engine) unpack(q *queue, n int) {
	for range min(n, q.bare) {
		j := e.items.popBareJob()
		q.bare--
		j.queue, j.seq = q, e.seq-int64(q.bare)
		if e.cfg.Batch != nil {
			j.accepted = e.fast.accepted.Pop()
		}
		q.fresh.Push(&j.node)
	}
}

// runNextBare ends c, which has succeeded, and makes it the call of the next bare item, if that
// is all that finish, next and start would do. Call it without the lock.
func (e *Engine) runNextBare(c *call) bool {
	q, j := c.queue, c.jobs[0]
	if e.fast.queue == nil || j.caller != nil || j.tries > 1 {
		return false
	}
	e.mu.Lock()
	onlyBare := q.bare > 0 && q.bare == q.waiting()
	refused := e.pacer.resume > e.now() || e.pacer.probe.Refusing() || e.pacer.probe.Alone()
	workerEnds := e.phase >= shuttingDown || e.ctx.Err() != nil || e.busy > e.cfg.Workers
	if !onlyBare || refused || workerEnds {
		e.mu.Unlock()
		return false
	}
	e.items.popBare(j)
	q.bare--
	j.seq = e.seq - int64(q.bare)
	q.tier.stats.Completed++
	q.tier.stats.Waiting--
	c.handler.running = false
	c.handler, c.started, c.round = e.spareContext(), untimed, e.pacer.probe.Start(e.now())
	if q.bare == 0 || q.blocked.Len() > 0 {
		e.catchUp()
		e.changed(q)
	}
	e.mu.Unlock() // a defer would add a twentieth to a tiny item
	return true
}

// untimed is the start of a call that did not read the clock.
const untimed = arith.Never

// spareContext returns the context of a bare item's first try.
func (e *Engine) spareContext() *handlerContext {
	if len(e.fast.contexts) == 0 {
		e.fast.contexts = make([]handlerContext, 64)
	}
	c := &e.fast.contexts[0]
	e.fast.contexts = e.fast.contexts[1:]
	c.Context, c.engine, c.attempt, c.running = e.ctx, e, 1, true
	return c
}

// boardRiders fills up the batch of a call that is starting.
func (e *Engine) boardRiders(c *call) {
	q, stats := c.queue, &c.queue.tier.stats
	if e.cfg.Batch == nil || q.bare == 0 {
		return
	}
	n := min(q.bare, e.cfg.Batch.Size-len(c.jobs))
	c.riders = riders{items: e.items.popRiders(n), n: n, firstSeq: e.seq - int64(q.bare) + 1}
	q.bare -= n
	stats.Waiting -= n
	stats.Running += n
	for range n {
		e.countWait(q.tier, e.fast.accepted.Pop())
	}
}

// unpackRiders gives the riders of a call jobs of their own. It needs no lock.
func (e *Engine) unpackRiders(c *call) {
	for i := range c.riders.n {
		j := e.items.riderJob(c.riders.items, i)
		j.queue, j.seq, j.tries = c.queue, c.riders.firstSeq+int64(i), 1
		c.jobs = append(c.jobs, j)
	}
	c.riders = riders{}
}

// finishRiders ends the riders of a call that has succeeded, or else leaves them to finish as jobs.
func (e *Engine) finishRiders(c *call) {
	if c.outcome.err != nil {
		e.unpackRiders(c)
	}
	c.queue.tier.stats.Running -= c.riders.n
	c.queue.tier.stats.Completed += uint64(c.riders.n)
}
