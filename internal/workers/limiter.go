package workers

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/pace"
)

// asking is the Engine's dealings with its Limiter, whose Wait blocks and so cannot be
// asked under the lock. A free worker asks for the cost of the next item, and the
// answer starts the next item if its cost is still the same. The ask is cancelled once
// no such item can start, since a token kept for later would bunch starts together.
type asking struct {
	quota *keeper.Keeper // the Limiter, if it is a Quota

	// A Quota is asked separately for the lower tiers, so they never hold up the first.
	first, lower ask
	chosen       *ask // by the latest call of Next
	// First-tier items that are accepted before crowdedUntil come fast enough to fill the
	// Quota by themselves, so that the lower tiers' ask would never be answered.
	crowdedUntil time.Duration
}

// An ask is one call of the Limiter, or its answer.
type ask struct {
	state   askState
	since   time.Duration
	request keeper.Request
	ctx     context.Context // used again until it is cancelled
	cancel  context.CancelFunc
	answer
}

// An answer is what a Quota gives an item. Any other Limiter's is empty.
type answer struct {
	grant   *keeper.Grant
	badCost error // it can never grant this cost, which fails the item in place of its handler
}

type askState uint8

const (
	unused askState = iota
	pending
	answered
)

// chooseAsk narrows the Order's choice to the queue for which a worker should ask the
// Limiter, or start an item on its answer.
//
// Say the Order has chosen a batch item, which then waits 9 s for the Quota. A chat that
// comes meanwhile is asked for beside it, and starts at once. Only if chats fill the Quota,
// and the Order still prefers the batch item because its tier is owed a start, does that
// item take the chats' place for one turn.
func (e *Engine[T]) chooseAsk(m pace.Moment, next admit.Choice[Queue[T]]) admit.Choice[Queue[T]] {
	first, lower := next.Waiter, (*Queue[T])(nil) // the queues that e.first and e.lower are for
	lowerIsNext := first != nil && first.Group.Rank > 0
	if hasTiers := first != nil && first.Group.Tier != ""; hasTiers && e.quota != nil {
		f, l := e.look(m, FirstTier), e.look(m, LowerTiers)
		first, lower, next.Due = f.Waiter, l.Waiter, min(f.Due, l.Due)
		if lowerIsNext && first != nil && first.first().accepted < e.crowdedUntil {
			first, lower = lower, nil
		}
	}
	e.review(&e.first, first)
	e.review(&e.lower, lower)

	switch {
	case lower != nil && (e.lower.state == answered || lowerIsNext && e.lower.state == unused && e.first.state == unused):
		e.chosen, next.Waiter = &e.lower, lower
	case e.first.state != pending:
		e.chosen, next.Waiter = &e.first, first
	default:
		next.Waiter = nil
	}
	return next
}

// review ends an ask that is of no use to the first item of q, which may be nil. The
// token of a Limiter with only Wait cannot go back, and is kept for the next item.
func (e *Engine[T]) review(a *ask, q *Queue[T]) {
	if a.state == unused || q != nil && maps.Equal(a.request.Cost, q.first().costOrNil()) {
		return
	}
	if a.state == pending {
		a.cancel()
	} else if e.quota != nil {
		if a.grant != nil {
			a.grant.Return()
		}
		a.state, a.answer = unused, answer{}
	}
}

// ask has w call the Limiter for the first item of q.
func (e *Engine[T]) ask(w *worker[T], q *Queue[T]) {
	a := e.chosen
	if a.ctx == nil || a.ctx.Err() != nil {
		// Without New's deadline, which some limiters would fail on ahead of time.
		a.ctx, a.cancel = context.WithCancel(context.WithoutCancel(e.ctx))
	}
	w.step, w.ask, w.job = waitingForLimiter, a, *q.first()
	a.state, a.since = pending, e.loop.Last().Now
	a.request = keeper.Request{Cost: w.job.costOrNil(), Retry: w.job.wasTried()}
	if a == &e.lower {
		a.request.Lower, a.request.Headroom = true, e.cfg.Headroom
	}
}

// callLimiter runs without the lock. The ask does not change while it is pending.
func (w *worker[T]) callLimiter() (err error) {
	e, a := w.engine, w.ask
	if e.quota == nil {
		return e.cfg.Limiter.Wait(a.ctx)
	}
	w.grant, err = e.quota.Acquire(a.ctx, a.request)
	if _, bad := errors.AsType[*keeper.CostError](err); bad {
		w.badCost, err = err, nil
	}
	return err
}

// noteAnswer records what callLimiter came back with.
func (e *Engine[T]) noteAnswer(w *worker[T], err error) {
	a := w.ask
	if err != nil {
		a.state = unused
		if a.ctx.Err() == nil { // otherwise review cancelled it
			e.fail(&w.job, err)
		}
		return
	}
	a.state, a.answer = answered, w.answer
	if e.closing {
		e.review(a, nil)
	}
}

// takeAnswer gives w the answer to the chosen ask for q, if it has come.
func (e *Engine[T]) takeAnswer(w *worker[T], q *Queue[T]) bool {
	a := e.chosen
	if a.state != answered {
		return false
	}
	w.answer = a.answer
	if a == &e.lower || q.Group.Rank == 0 {
		e.crowdedUntil = 0
	}
	if now := e.loop.Last().Now; q.Group.Rank == 0 && a.grant != nil && a.grant.Waited() {
		// Say it waited 3 s. If the tier's next item comes within another 3 s, the tier
		// is waiting for the Quota most of the time.
		e.crowdedUntil = now + (now - a.since) + pace.MaxLate
	}
	a.state, a.answer = unused, answer{}
	return true
}
