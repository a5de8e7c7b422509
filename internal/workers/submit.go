package workers

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/retry"
)

// A caller is a goroutine that is blocked: in Submit until there is room, or in Do until its
// job has ended. The Engine accepts the job on its behalf, so that nobody slips in first.
type caller struct {
	answer  chan error // has room for it
	pending pendingAnswer

	// Only in Do.
	ctx         context.Context
	cancel      context.CancelCauseFunc // nil if the context given to Do never ends
	deadline    time.Time               // or zero
	arrived     time.Duration
	inDeadlines container.HeapIndex
}

func (j *job) fromDo() bool { return j.caller != nil && j.caller.ctx != nil }

// deadline returns that of a caller of Do, or the zero Time.
func (j *job) deadline() (t time.Time) {
	if j.caller != nil {
		t = j.caller.deadline
	}
	return t
}

func (j *job) hasDeadline() bool { return !j.deadline().IsZero() }

// answer wakes j's caller, if one is blocked.
func (e *Engine) answer(j *job, err error) {
	c := j.caller
	if c == nil {
		return
	}
	j.caller = nil
	j.queue.pausedBy.deadlines.Remove(&c.inDeadlines)
	e.mu.sendLater(c, err)
}

// do submits j, and returns its final error.
func (e *Engine) do(ctx context.Context, tier int, key string, j *job) error {
	c := e.callers.get()
	c.ctx = ctx
	if ctx.Done() != nil {
		c.ctx, c.cancel = context.WithCancelCause(ctx) // so that the Engine can cancel the handler too
		defer c.cancel(nil)
		c.deadline, _ = ctx.Deadline()
	}
	j.caller = c
	// ctx ends a moment before c.ctx, which is the one that the Engine looks at. A caller who woke
	// in between could find its job running, and the Engine then put it back for a long Backoff.
	return e.submit(c.ctx, tier, key, j, true)
}

// submit offers j to its queue, and waits for as long as its caller has to.
func (e *Engine) submit(ctx context.Context, tier int, key string, j *job, block bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	j.cost = e.items.cost(j)
	handler := e.handlerOf(ctx)
	e.lock()
	err := e.enter(&e.tiers[tier], key, j, block, handler.isRunning())
	c := j.caller
	e.unlock()
	if err != nil || c == nil {
		return err
	}
	defer e.callers.put(c)
	if ctx.Done() != nil {
		select {
		case err := <-c.answer:
			return err
		case <-ctx.Done():
			e.giveUp(j, ctx.Err())
		}
	}
	return <-c.answer
}

// enter accepts j, lines it up for room, or says why it can do neither.
func (e *Engine) enter(t *tier, key string, j *job, block, fromHandler bool) error {
	switch {
	case e.phase == stopped, e.phase > open && !fromHandler:
		return e.closedError()
	case j.fromDo() && fromHandler:
		return errFromHandler("Do")
	}
	q := e.queueOf(t, key)
	defer e.changed(q)
	j.queue = q
	if j.fromDo() {
		if err := e.cannotWait(j); err != nil {
			t.stats.Refused++
			return err
		}
		j.caller.arrived = e.now()
		e.watchDeadline(j)
	}
	switch {
	case q.admits(), block && fromHandler: // a handler that waited for room could be waiting for itself
		e.accept(j)
	case block:
		if j.caller == nil {
			j.caller = e.callers.get()
		}
		q.blocked.Push(&j.node)
	case !e.paced && e.makeRoom(q):
		e.accept(j)
	default:
		t.stats.Refused++
		return sluice.ErrFull
	}
	return nil
}

func errFromHandler(call string) error {
	return check.Invalid(call, "it would deadlock when called from one of the same pool's handlers")
}

// makeRoom starts jobs on the free workers until q has room, and reports whether it has.
//
// A loop of TrySubmit is quicker than a new goroutine, and would otherwise get ErrFull from a pool
// whose workers are idle. A paced pool does without: there only the worker that is about to run a
// job may start it, so that the token comes last.
func (e *Engine) makeRoom(q *queue) bool {
	for !q.admits() {
		j := e.next()
		if j == nil {
			return false
		}
		c := new(call)
		e.start(c, j)
		e.wg.Go(func() {
			e.run(c)
			e.work()
		})
	}
	return true
}

// giveUp hears of a caller whose context has ended. One whose job is running waits on.
func (e *Engine) giveUp(j *job, err error) {
	e.lock()
	defer e.unlock()
	if j.caller != nil && !e.running.Has(&j.node) {
		e.turnAway(j, err)
	}
}

// turnAway removes a job that is blocked or waiting, and gives err to its caller, if any.
func (e *Engine) turnAway(j *job, err error) {
	q := j.queue
	if q.blocked.Has(&j.node) {
		j.node.Remove()
	} else {
		e.dequeue(j)
		q.tier.stats.Dropped++
	}
	e.answer(j, err)
	e.changed(q)
}

// cannotWait returns the error of a caller of Do who has left, though it may not have woken yet,
// or whose deadline falls within a pause. For any other job it returns nil.
func (e *Engine) cannotWait(j *job) error {
	if !j.fromDo() || j.caller.cancel == nil {
		return nil
	}
	err := j.caller.ctx.Err()
	if err != nil || !j.hasDeadline() {
		return err
	}
	left, pause := time.Until(j.caller.deadline), j.queue.pausedBy.resume-e.now()
	if e.quota != nil {
		pause = max(pause, e.quota.Paused())
	}
	switch {
	case left <= 0:
		return context.DeadlineExceeded
	case left <= pause && !e.quotaDrops(): // ErrDropped comes first, so that the caller can go elsewhere
		return &retry.PausedError{Left: pause}
	}
	return nil
}

// watchDeadline has any pause that outlasts the deadline of j's caller turn j away.
func (e *Engine) watchDeadline(j *job) {
	if j.hasDeadline() {
		at := arith.Add(e.now(), max(time.Until(j.caller.deadline), 0))
		j.queue.pausedBy.deadlines.Set(&j.caller.inDeadlines, at, 0, j)
	}
}

// passOver returns why the first job of a queue should not be started, if there is a reason.
func (e *Engine) passOver(j *job) error {
	if err := e.cannotWait(j); err != nil {
		return err
	}
	q := j.queue
	othersWait := q.ready()+q.blocked.Len() > 1
	mayBePassedOver := j.hasDeadline() && j.tries == 0 && othersWait
	if mayBePassedOver && q.took.Dooms(j.caller.deadline, e.now()-j.caller.arrived) {
		return retry.ErrDoomed
	}
	return nil
}
