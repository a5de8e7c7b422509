package workers

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/retry"
)

// A tier is the queues that share one bound on waiting items, and one Stats.
type tier struct {
	Tier
	rank       int
	stats      sluice.Stats
	retries    int // waiting jobs that have been tried
	readAhead  int // the most waiting jobs that have not; 0 for no bound but Queue
	unreported int // dropped jobs that OnDrop has yet to finish with

	queues     map[string]*queue
	mostQueues int                    // that the map has held
	turns      container.List[*queue] // those whose first job may start, as far as their key goes
	wantRoom   container.List[*queue] // those with a blocked caller, and room of their own

	// See nextQueue.
	unserved     container.List[*queue] // those with a job that is ready, no pause, and none running
	reserveTurns container.List[*queue] // those of turns that may take one of the last workers
}

// A queue is the jobs of one key.
type queue struct {
	key  string
	tier *tier

	blocked container.List[*job]        // not yet accepted
	fresh   container.List[*job]        // not yet tried
	bare    int                         // more of those, behind them; see fastpath.go
	again   container.Heap[int64, *job] // to be tried again, by their place; see putBack
	delayed container.List[*job]        // waiting out a Backoff
	busy    int                         // workers that its jobs hold

	pausedBy *pacer     // the one that a refusal pauses: the key's own, or the Engine's
	took     retry.Took // by its slower recent calls

	inTurns, inWantRoom container.Node[*queue]
	keyState
}

// queueOf finds or makes a key's queue. Pass it to changed afterwards, or it is never forgotten.
func (e *Engine) queueOf(t *tier, key string) *queue {
	q := t.queues[key]
	if q == nil {
		q = e.newQueue(t, key, e.cfg.PerKey)
	}
	return q
}

func (e *Engine) newQueue(t *tier, key string, limits *KeyLimits) *queue {
	q := &queue{key: key, tier: t, pausedBy: &e.pacer}
	if e.cfg.PauseKey {
		q.pausedBy = &q.pacer
	}
	q.inTurns.Value, q.inWantRoom.Value, q.inUnserved.Value, q.inReserveTurns.Value = q, q, q, q
	if limits == nil {
		limits = new(KeyLimits)
	}
	q.setLimits(limits, e.now())
	t.queues[key] = q
	t.mostQueues = max(t.mostQueues, len(t.queues))
	return q
}

// queues yields every queue.
func (e *Engine) queues(yield func(*queue) bool) {
	for i := range e.tiers {
		for _, q := range e.tiers[i].queues {
			if !yield(q) {
				return
			}
		}
	}
}

// name returns what users call q: its tier, or else its key.
func (q *queue) name() string { return cmp.Or(q.tier.Name, q.key) }

func (q *queue) untried() int { return q.fresh.Len() + q.bare }
func (q *queue) ready() int   { return q.untried() + q.again.Len() }
func (q *queue) waiting() int { return q.ready() + q.delayed.Len() }

// waitingJobs returns the jobs that are ready or delayed, in no order.
func (q *queue) waitingJobs() []*job {
	return slices.AppendSeq(slices.AppendSeq(slices.Collect(q.fresh.All), q.again.All), q.delayed.All)
}

// hasNext reports that q has a job to start. In an Ordered key, one that is delayed holds back the rest.
func (q *queue) hasNext() bool {
	return q.ready() > 0 && (!q.limits.Ordered || q.delayed.Len() == 0)
}

// firstJob returns the job that starts next. There must be one.
func (e *Engine) firstJob(q *queue) *job {
	if q.fresh.Len() == 0 {
		e.unpack(q, 1)
	}
	fresh := q.fresh.Front()
	if q.again.Len() == 0 {
		return fresh
	}
	mayOvertake := fresh != nil && !q.limits.Ordered
	if mayOvertake && (fresh.seq <= q.again.MinKey() || e.wantsFresh(q)) {
		return fresh
	}
	return *q.again.Min()
}

// putBack lines up a job for another try. Its place is the seq that a fresh job must be above, to
// start after it. That is its own, unless an adaptive limit wants some fresh jobs to go first.
func (q *queue) putBack(j *job, behind int) {
	place := j.seq
	for fresh := range q.fresh.All {
		if behind == 0 {
			break
		}
		place = fresh.seq
		behind--
	}
	j.node.Remove()
	q.again.Set(&j.inAgain, place, j.seq, j)
}

// admits reports that there is room in q, and that nobody is waiting for it.
func (q *queue) admits() bool {
	return q.hasRoom() && q.tier.hasRoom() && q.tier.wantRoom.Len() == 0
}

func (q *queue) hasRoom() bool { return q.limits.Queue == 0 || q.waiting() < q.limits.Queue }

// hasRoom reports that t may accept another job.
//
// If dropped jobs gave up their room at once, they would pile up without bound behind a slow OnDrop.
// If they all kept it, OnDrop could never submit one again. So only those past the first Queue keep it.
func (t *tier) hasRoom() bool {
	if t.readAhead > 0 && t.stats.Waiting-t.retries >= t.readAhead {
		return false
	}
	return t.stats.Waiting+max(t.unreported-t.Queue, 0) < t.Queue
}

// changed must follow any change to q. It brings the tier's lists up to date, and gives away any room.
func (e *Engine) changed(q *queue) {
	e.relist(q)
	e.letIn(q.tier)
}

// relist puts q in the lists where it now belongs.
func (e *Engine) relist(q *queue) {
	t := q.tier
	if e.cfg.PerKey != nil {
		e.relistKey(q)
	} else {
		t.turns.Include(&q.inTurns, q.hasNext())
	}
	t.wantRoom.Include(&q.inWantRoom, q.blocked.Len() > 0 && q.hasRoom())
	if e.cfg.Scheduler != nil {
		e.cfg.Scheduler.SetLoad(t.rank, t.turns.Len() > 0, t.stats.Running, e.clock.Last())
	}
}

// letIn gives any room in t to blocked callers, whose queues take turns.
func (e *Engine) letIn(t *tier) {
	for e.phase == open && t.wantRoom.Len() > 0 && t.hasRoom() {
		q := t.wantRoom.Front()
		j := q.blocked.Front()
		j.node.Remove()
		if !j.fromDo() {
			e.answer(j, nil)
		}
		e.accept(j)
		q.inWantRoom.Remove() // relist puts it at the back
		e.relist(q)
	}
}
