package workers

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
)

// A job is one item, from its submission to its end.
type job struct {
	item   any // points to the item; see newJob
	cost   map[string]int
	caller *caller // nil unless one is blocked: for room, or in Do
	queue  *queue

	node    container.Node[*job] // in one of its queue's lists, or among the running
	inAgain container.HeapIndex  // its place in its queue's again
	timer   container.HeapIndex  // and in the Engine's timers

	seq       int64         // its place in the order accepted
	accepted  time.Duration // when that was
	nextSince time.Duration // when the Limiter was first to be asked for this try, or 0
	due       time.Duration // while it is delayed

	tries    int32     // calls of the handler
	attempts int32     // those that count toward Attempts
	refusals *refusals // nil until it is first refused
}

func sortBySeq(jobs []*job) []*job {
	slices.SortFunc(jobs, func(a, b *job) int { return cmp.Compare(a.seq, b.seq) })
	return jobs
}

// accept adds a new job at the back of its queue.
func (e *Engine) accept(j *job) {
	if e.acceptBare(j) {
		return
	}
	q := j.queue
	e.seq++
	j.seq, j.accepted = e.seq, e.now()
	q.fresh.Push(&j.node)
	q.tier.stats.Admitted++
	e.beginWait(j)
}

// beginWait notes that j has been put among the waiting jobs of its queue.
func (e *Engine) beginWait(j *job) {
	j.queue.tier.stats.Waiting++
	if j.tries > 0 {
		j.queue.tier.retries++
	}
	e.setTimer(j)
}

// dequeue removes a waiting job from its queue.
func (e *Engine) dequeue(j *job) {
	t := j.queue.tier
	j.node.Remove()
	j.queue.again.Remove(&j.inAgain)
	e.timers.Remove(&j.timer)
	t.stats.Waiting--
	if j.tries > 0 {
		t.retries--
	} else {
		e.countWait(t, j.accepted)
	}
}

// countWait ends an item's wait for its first try.
func (e *Engine) countWait(t *tier, accepted time.Duration) {
	if e.paced && e.phase < stopped {
		t.stats.Waited = arith.Total(t.stats.Waited + e.now() - accepted)
	}
}

// setTimer has a waiting job fire when its delay or its MaxWait ends.
func (e *Engine) setTimer(j *job) {
	at := j.expires()
	if j.queue.delayed.Has(&j.node) {
		at = min(at, j.due)
	}
	e.schedule(at, j.seq, &j.timer, j)
}

// schedule sets, moves or, with Never, stops a timer. Those of one instant fire in the order of seq.
func (e *Engine) schedule(at time.Duration, seq int64, index *container.HeapIndex, t timer) {
	if at == arith.Never {
		e.timers.Remove(index)
	} else {
		e.timers.Set(index, at, seq, t)
	}
}

// expires returns when j has waited for its tier's MaxWait, or Never.
func (j *job) expires() time.Duration {
	if j.queue.tier.MaxWait == 0 {
		return arith.Never
	}
	return arith.Add(j.accepted, j.queue.tier.MaxWait)
}

// fire sheds j, or ends its delay.
func (j *job) fire(e *Engine) {
	if j.expires() <= e.now() {
		e.shed(j)
		return
	}
	j.queue.putBack(j, 0)
	e.setTimer(j)
	e.changed(j.queue)
}
