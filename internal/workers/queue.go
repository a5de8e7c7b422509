package workers

import (
	"cmp"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/waitq"
)

// Group is the queues that share one bound on waiting items, and one Stats: those of
// a tier, or of a whole pool.
type Group[T any] struct {
	Tier  string
	Rank  int  // of the tier, from 0
	Limit int  // the most items waiting
	Fair  bool // room goes first to the queue with the fewest waiting, not in arrival order
	Sheds bool // the Order asks for Oldest

	stats      sluice.Stats
	ready      int // the waiting items that are not delayed
	unreported int // dropped items that OnDrop has yet to finish with
	wantRoom   container.Heap[int64, *Queue[T]]
	byAge      container.Heap[time.Duration, *Queue[T]]
}

// Load returns whether an item is waiting and not delayed, and how many are running.
func (g *Group[T]) Load() (ready bool, running int) { return g.ready > 0, g.stats.Running }

// Oldest returns when the item that has waited longest was accepted, or arith.Never.
func (g *Group[T]) Oldest() time.Duration { return g.byAge.MinKey() }

// OldestQueue returns the queue of that item.
func (g *Group[T]) OldestQueue() *Queue[T] { return *g.byAge.Min() }

// Queue is the waiting items of one key, or of a tier or pool that has no keys.
type Queue[T any] struct {
	Key   string
	Group *Group[T]

	waiting, ready, running int // ready: those waiting that are not delayed
	limit                   int // the most waiting; 0 for no bound but the group's

	fresh   container.Ring[job[T]] // never tried, in the order accepted
	gaps    int                    // jobs in fresh that were withdrawn; never the first
	retries *retries[T]            // nil until there is one

	blocked    waitq.Queue[submission[T]]
	inWantRoom container.HeapIndex
	inByAge    container.HeapIndex

	Pace       Pace
	lastAnswer time.Duration // to an adaptive call
	keyState[T]
}

// retries are the jobs of a Queue that have been tried.
type retries[T any] struct {
	// due go before the fresh jobs whose seq is above their key. That key is their own
	// seq, unless an adaptive limit has sent them behind others.
	due     container.Heap[int64, job[T]]
	delayed container.Heap[int64, job[T]] // by seq
}

// A job is an accepted item.
type job[T any] struct {
	item     T
	seq      int64 // its place in the order accepted, from 1
	accepted time.Duration
	*record[T]
}

// A record is what only some jobs need. It is nil for a job that came from Submit,
// has no cost and has not yet been put back. Its methods allow for that.
type record[T any] struct {
	tries, attempts int           // handler calls so far, and those that count toward Attempts
	refusals        adapt.History // as the overall limit, or the Quota, saw them
	keyRefusals     adapt.History // as its key's limit did
	cost            map[string]int
	do              *caller[T] // nil unless it came from Do
	withdrawn       bool
	inRetries       container.HeapIndex
	inDelayed       container.HeapIndex // of the Engine
}

type delayedJob[T any] struct {
	queue *Queue[T]
	*record[T]
}

// leftover is a job that has left its queue without being handled.
type leftover[T any] struct {
	queue *Queue[T]
	job[T]
}

func (r *record[T]) caller() *caller[T] {
	if r == nil {
		return nil
	}
	return r.do
}

func (r *record[T]) costOrNil() map[string]int {
	if r == nil {
		return nil
	}
	return r.cost
}

func (r *record[T]) wasTried() bool { return r != nil && r.tries > 0 }
func (r *record[T]) isGap() bool    { return r != nil && r.withdrawn }

// name returns what users call q: its tier, or else its key.
func (q *Queue[T]) name() string { return cmp.Or(q.Group.Tier, q.Key) }

// first returns the job that starts next. One must be ready.
func (q *Queue[T]) first() *job[T] {
	if r := q.retries; r != nil && r.due.Len() > 0 && (q.fresh.Len() == 0 || r.due.MinKey() < q.fresh.At(0).seq) {
		return r.due.Min()
	}
	return q.fresh.At(0)
}

// oldest returns the first job, or a delayed one if that was accepted earlier. One must be waiting.
func (q *Queue[T]) oldest() *job[T] {
	if q.ready == 0 || q.ready < q.waiting && q.retries.delayed.MinKey() < q.first().seq {
		return q.retries.delayed.Min()
	}
	return q.first()
}

// count notes a change in the jobs of q: those waiting, and those of them that are ready.
func (e *Engine[T]) count(q *Queue[T], waiting, ready int) {
	e.waiting += waiting
	q.waiting += waiting
	q.ready += ready
	q.Group.stats.Waiting += waiting
	q.Group.ready += ready
}

// accept adds a new job at the back of q.
func (e *Engine[T]) accept(q *Queue[T], item T, r *record[T]) {
	e.seq++
	q.fresh.Push(job[T]{item, e.seq, e.loop.Last().Now, r})
	q.Group.stats.Admitted++
	e.count(q, 1, 1)
}

// putBack returns a job to its place in q, or to one behind so many fresh jobs.
func (e *Engine[T]) putBack(q *Queue[T], j job[T], behind int) {
	place := j.seq
	if n := min(behind, q.fresh.Len()); n > 0 {
		place = q.fresh.At(n - 1).seq
	}
	q.tried().due.Set(&j.inRetries, place, j.seq, j)
	e.count(q, 1, 1)
}

// delay keeps a job aside until it is due.
func (e *Engine[T]) delay(q *Queue[T], j job[T], due time.Duration) {
	q.tried().delayed.Set(&j.inRetries, j.seq, 0, j)
	e.delayed.Set(&j.inDelayed, due, j.seq, delayedJob[T]{q, j.record})
	e.count(q, 1, 0)
}

func (q *Queue[T]) tried() *retries[T] {
	if q.retries == nil {
		q.retries = new(retries[T])
	}
	return q.retries
}

// take removes a job from q, given its record, and returns it. A fresh job must be
// the first of those.
func (e *Engine[T]) take(q *Queue[T], r *record[T]) job[T] {
	switch {
	case !r.wasTried():
		e.count(q, -1, -1)
		j := q.fresh.Pop()
		for ; q.gaps > 0 && q.fresh.At(0).isGap(); q.gaps-- {
			q.fresh.Pop()
		}
		e.countWait(q, j.accepted)
		return j
	case r.inDelayed.Listed():
		e.count(q, -1, 0)
		e.delayed.Remove(&r.inDelayed)
		return q.retries.delayed.Remove(&r.inRetries)
	}
	e.count(q, -1, -1)
	return q.retries.due.Remove(&r.inRetries)
}

// withdraw drops the job of a caller of Do, wherever it stands. In the middle of
// fresh it leaves a gap, and the gaps are closed whenever they outnumber the jobs.
func (e *Engine[T]) withdraw(q *Queue[T], r *record[T]) {
	q.Group.stats.Dropped++
	if r.wasTried() || q.fresh.At(0).record == r {
		e.take(q, r)
		return
	}
	e.count(q, -1, -1)
	e.countWait(q, r.do.accepted)
	r.withdrawn = true
	q.gaps++
	if 2*q.gaps > q.fresh.Len() {
		for range q.fresh.Len() {
			if j := q.fresh.Pop(); !j.isGap() {
				q.fresh.Push(j)
			}
		}
		q.gaps = 0
	}
}

func (e *Engine[T]) countWait(q *Queue[T], accepted time.Duration) {
	if e.cfg.Timed && !e.stopped {
		q.Group.stats.Waited += e.loop.Last().Now - accepted
	}
}

// Changed lets blocked submitters into any room that has opened, and tells the Order
// of q. Call it, with the lock held, after any change to q or its limits.
func (e *Engine[T]) Changed(q *Queue[T]) {
	e.reorder(q)
	if q.Group.wantRoom.Len() > 0 {
		e.acceptBlocked(q.Group)
	}
}

// reorder moves q to where it now belongs in its group and in the Order.
func (e *Engine[T]) reorder(q *Queue[T]) {
	g := q.Group
	if first := q.blocked.Front(); first != nil && q.hasRoom() {
		var crowd int64
		if g.Fair {
			crowd = int64(q.waiting)
		}
		g.wantRoom.Set(&q.inWantRoom, crowd, first.Value.arrival, q)
	} else if q.inWantRoom.Listed() {
		g.wantRoom.Remove(&q.inWantRoom)
	}
	if g.Sheds && q.waiting > 0 {
		j := q.oldest()
		g.byAge.Set(&q.inByAge, j.accepted, j.seq, q)
	} else if q.inByAge.Listed() {
		g.byAge.Remove(&q.inByAge)
	}
	e.cfg.Order.Changed(q, e.loop.Last())
}
