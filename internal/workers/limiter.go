package workers

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/quota"
)

// An ask is one call of the Limiter, which blocks and so has a goroutine. There is one at a time,
// for the job that would start next. If a job that needs something else takes that place, the ask
// is cancelled, which costs nothing, and a new one is made. But see setAside.
type ask struct {
	request  keeper.Request // if the Limiter is a Quota
	first    *job           // that it is for, if the Limiter is a Quota
	batch    []*job         // that the request covers, if the Engine makes batches
	refilled bool           // it replaces one that was granted for another batch
	cancel   context.CancelFunc

	answered bool
	grant    *keeper.Grant // if the Limiter is a Quota
	denied   error         // the Quota will not grant this request, which fails its jobs
}

func (a *ask) isGranted() bool   { return a != nil && a.answered && a.denied == nil }
func (a *ask) awaitsLower() bool { return a != nil && !a.answered && a.request.Lower }
func (a *ask) isDenied() bool    { return a != nil && a.denied != nil }

// quotaOf returns the engine of l if it is a Quota, and otherwise nil.
func quotaOf(l sluice.Limiter) *keeper.Keeper {
	q, _ := l.(*quota.Quota)
	return (*keeper.Keeper)(q)
}

// quotaDrops reports that the Limiter is a Quota whose pause outlasts its MaxWait.
func (e *Engine) quotaDrops() bool { return e.quota != nil && e.quota.Drops() }

// askLimiter makes the ask one for j, or if j is nil, gives it up.
func (e *Engine) askLimiter(j *job) {
	if j == nil {
		e.ask, e.aside = e.drop(e.ask), e.drop(e.aside)
		return
	}
	want := e.askFor(j)
	e.setAside(&want)
	if e.ask != nil && e.serves(e.ask, &want) {
		e.ask.first, e.ask.batch = want.first, want.batch
		return
	}
	e.ask = e.drop(e.ask)
	if e.ask == nil { // otherwise the cancelled one has yet to return, and calls next when it does
		e.beginAsk(want)
	}
}

// askFor returns what the Limiter must grant for j to start.
func (e *Engine) askFor(j *job) ask {
	if e.quota == nil {
		return ask{}
	}
	j.nextSince = cmp.Or(j.nextSince, e.now())
	a := ask{first: j, request: keeper.Request{Cost: j.cost, Retry: j.tries > 0, Waited: e.now() - j.nextSince}}
	if e.cfg.Scheduler != nil && e.cfg.Scheduler.LeavesHeadroom(j.queue.tier.rank, e.now()) {
		a.request.Lower, a.request.Headroom = true, e.cfg.Headroom
	}
	if e.cfg.Batch != nil {
		e.askForBatch(&a)
	}
	return a
}

// serves reports that a will do for want. A job with the same needs takes over another's ask, and
// with it the pool's place among the Quota's waiters. But it must have a MaxWait of its own.
func (e *Engine) serves(a, want *ask) bool {
	if a.first != want.first && a.grant == nil && e.quota.HasMaxWait() {
		return false
	}
	return a.request.Lower == want.request.Lower && maps.Equal(a.request.Cost, want.request.Cost)
}

// setAside keeps a lower tier's ask waiting while an urgent job goes first, and brings it back once
// a lower job is next. If each chat cancelled it, the Quota's other callers would spend the room that
// a large item had saved up, and it would never start.
func (e *Engine) setAside(want *ask) {
	if want.request.Lower {
		if e.aside != nil {
			e.ask = e.drop(e.ask)
		}
		if e.ask == nil {
			e.ask, e.aside = e.aside, nil
		}
		return
	}
	if e.aside == nil && e.ask.awaitsLower() {
		e.ask, e.aside = nil, e.ask
	}
	// No grant may be kept, since the token comes last. And its own job may be the one that has become urgent.
	if e.aside != nil && (e.aside.isGranted() || e.aside.first == want.first) {
		e.aside = e.drop(e.aside)
	}
}

// drop gives up an ask, or nil, and returns what is left of it. One that is cancelled stays until the
// Limiter has returned.
func (e *Engine) drop(a *ask) *ask {
	switch {
	case a == nil:
	case !a.answered:
		a.cancel()
	case e.quota == nil: // its token cannot go back, so the next job gets it
	default:
		if a.grant != nil {
			a.grant.Return()
		}
		return nil
	}
	return a
}

// forget follows an ask that has ended with no answer.
func (e *Engine) forget(a *ask) {
	if e.aside == a {
		e.aside = nil
	} else {
		e.ask = nil
	}
}

// beginAsk calls the Limiter on a goroutine, which then becomes the worker that uses the answer.
// So no time passes between the grant and the start.
func (e *Engine) beginAsk(a ask) {
	// Without New's deadline, which some limiters would fail on ahead of time.
	ctx, cancel := context.WithCancel(context.WithoutCancel(e.ctx))
	a.cancel = cancel
	e.ask = &a
	e.wg.Go(func() {
		defer cancel()
		var grant *keeper.Grant
		var err error
		Catch(func() {
			if e.quota == nil {
				err = e.cfg.Limiter.Wait(ctx)
			} else {
				grant, err = e.quota.Acquire(ctx, a.request)
			}
		}, func(panicked *sluice.PanicError) {
			if panicked != nil {
				err = panicked
			}
			_, denied := errors.AsType[*keeper.CostError](err)
			e.lock()
			switch {
			case err == nil, denied && e.quota != nil:
				a.answered, a.grant, a.denied = true, grant, err
			case ctx.Err() != nil: // drop cancelled it
				e.forget(&a)
			default:
				e.forget(&a)
				if e.cfg.OutliveLimiter {
					e.advance(shuttingDown)
				}
				e.fail(err)
			}
			e.work()
		})
	})
}

// failDenied fails the jobs of an ask that the Quota has denied. They are charged to no limit.
func (e *Engine) failDenied() {
	a := e.ask
	e.ask = nil
	q, reports, jobs := a.first.queue, e.reports.Len(), a.batch
	if jobs == nil {
		jobs = []*job{a.first}
	}
	// The first failure may stop the Engine, which turns away every caller whose job is still waiting.
	// So that no job ends twice, they all leave the queue before any fails.
	for _, j := range jobs {
		e.dequeue(j)
	}
	q.tier.stats.Running += len(jobs)
	for _, j := range jobs {
		e.endJob(j, a.denied)
	}
	e.holdWorkers(q, 1) // as a call would, since OnError may keep it
	e.freeWorker(q, reports)
}

// useAnswer spends the Limiter's answer, if there is a Limiter, on a call that begins with j.
func (e *Engine) useAnswer(j *job) (*keeper.Grant, Start) {
	a := e.ask
	if a == nil {
		return nil, Start{}
	}
	e.ask = nil
	s := Start{Waited: e.now() - j.accepted, Worth: a.grant.Worth()}
	s.Easy = a.grant != nil && !a.grant.Waited() && j.nextSince-j.accepted <= pace.Tick
	return a.grant, s
}
