package workers

import (
	"runtime/debug"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/retry"
)

// A call is one call of the handler, for one job or a batch of them. It holds one worker.
type call struct {
	queue   *queue
	jobs    []*job
	one     [1]*job // spares jobs an allocation
	riders  riders  // more items of a batch; see fastpath.go
	handler *handlerContext
	outcome outcome   // of the call as a whole
	each    []outcome // of each job of a batch; nil if they all have that one

	// What the limits noted as it started.
	started        time.Duration
	round          retry.Round
	grant          *keeper.Grant
	overall, ofKey adaptiveCall
}

// work is a worker. Call it with the lock held; it returns without.
func (e *Engine) work() {
	c := new(call)
	for j := e.next(); j != nil; j = e.next() {
		e.start(c, j)
		e.unlock()
		e.run(c)
	}
	e.mu.Unlock()
}

// next returns the job that may start now, and charges nothing. If there is none, the alarm, the
// Limiter's answer or somebody's unlock will call it again when there may be.
func (e *Engine) next() *job {
	e.fireTimers()
	j, due := e.choose()
	if e.cfg.Limiter != nil {
		e.askLimiter(j)
		for e.ask.isDenied() {
			e.failDenied()
			j, due = e.choose()
			e.askLimiter(j)
		}
		if !e.ask.isGranted() {
			j = nil
		}
	}
	if j == nil && e.phase > open {
		e.stopIfFinished()
	}
	e.setAlarm(j != nil, due)
	return j
}

// fireTimers does whatever the time has brought.
func (e *Engine) fireTimers() {
	for e.phase < shuttingDown && e.timers.MinKey() <= e.now() {
		if e.mayStartOnDeadline() {
			return
		}
		if e.timers.MinKey() <= e.now() { // choose may have turned that job away
			e.timers.Pop().fire(e)
		}
	}
}

// mayStartOnDeadline reports that the first timer must wait for a start. At 1/s with a MaxWait of
// 1 s, a job's token and its deadline come in one instant, and it has not waited too long.
func (e *Engine) mayStartOnDeadline() bool {
	j, isJob := (*e.timers.Min()).(*job)
	if !isJob || j.expires() != e.now() || e.cfg.Limiter != nil {
		return false
	}
	next, _ := e.choose()
	return next != nil
}

// choose returns the first job of the next key of the next tier, if a worker is free and the rates
// allow a start. It also returns when time alone may change that answer, or Never.
func (e *Engine) choose() (*job, time.Duration) {
	for e.phase < shuttingDown && e.busy < e.cfg.Workers {
		rank, due := 0, arith.Never
		if e.cfg.Scheduler != nil {
			rank, due = e.cfg.Scheduler.Next(e.now(), e.cfg.Workers)
		}
		if rank < 0 {
			return nil, due
		}
		q := e.nextQueue(&e.tiers[rank])
		if q == nil {
			return nil, min(due, e.timers.MinKey()) // when a key may have its token
		}
		j := e.freshInstead(e.firstJob(q))
		at := e.startsAt(j)
		if at > e.now() {
			return nil, at
		}
		err := e.passOver(j)
		if err == nil {
			return j, due
		}
		e.turnAway(j, err)
	}
	return nil, arith.Never
}

// startsAt returns when the limits of the Engine as a whole let j start.
func (e *Engine) startsAt(j *job) time.Duration {
	due := e.pacer.due(e.now())
	if due > e.now() && e.quotaDrops() {
		return 0 // there is no use in sitting out the pause before the Quota says so
	}
	return max(due, e.lingersUntil(j))
}

// setAlarm sets the one real timer. It also tells the clock when a start is due, so that the
// tokens that come while that timer or a worker is late are not lost.
func (e *Engine) setAlarm(startsNow bool, due time.Duration) {
	at := e.timers.MinKey()
	switch {
	case startsNow: // a worker is on its way, and needs no alarm
		due = e.now()
	case e.phase >= shuttingDown:
		at = arith.Never
	default:
		at = min(at, due)
	}
	e.clock.Expect(due)
	e.alarm.Batch(e.clock.Last(), at)
}

// start charges every limit for the job that next returned, and makes c the call of that job or
// its batch. Only the worker that is about to run it does so, and thus the token comes last.
func (e *Engine) start(c *call, first *job) {
	q, m := first.queue, e.clock.Last()
	*c = call{queue: q, started: m.Now}
	c.jobs = e.batchOf(c.one[:0], first)
	c.overall, c.ofKey = e.pacer.charge(m), q.pacer.charge(m)
	c.round = q.pausedBy.probe.Start(m.Now)
	var start Start
	c.grant, start = e.useAnswer(first)
	if e.cfg.Scheduler != nil {
		e.cfg.Scheduler.Start(q.tier.rank, e.cfg.Workers, start, m)
	}
	for _, j := range c.jobs {
		e.dequeue(j)
		e.running.Push(&j.node)
		if j.tries > 0 {
			q.tier.stats.Retried++
		}
		j.tries++
		j.nextSince = 0
	}
	q.tier.stats.Running += len(c.jobs)
	e.boardRiders(c)
	q.inTurns.Remove() // if it has more to start, it goes to the back
	q.inReserveTurns.Remove()
	e.holdWorkers(q, 1)
}

// holdWorkers notes that q's jobs hold n more workers.
func (e *Engine) holdWorkers(q *queue, n int) {
	e.busy += n
	q.busy += n
	e.changed(q)
}

// run calls the handler and deals with its outcome. Call it without the lock; it returns with.
func (e *Engine) run(c *call) {
	returned := false
	defer func() {
		if !returned { // the handler has called runtime.Goexit, and another worker must go on
			e.lock()
			e.finish(c)
			e.unlock()
		}
	}()
	Catch(func() { e.handle(c) }, func(panicked *sluice.PanicError) {
		if panicked != nil {
			c.outcome, c.each = outcome{err: panicked}, nil
		}
	})
	returned = true
	e.lock()
	e.finish(c)
}

// handle calls the handler, without the lock.
func (e *Engine) handle(c *call) {
	if e.cfg.Batch != nil {
		e.handleBatch(c)
		return
	}
	j := c.jobs[0]
	err := e.items.handle(e.contextFor(c), j)
	for err == nil && e.runNextBare(c) {
		err = e.items.handle(c.handler, j)
	}
	c.outcome = e.outcomeOf(j, err)
}

// Catch runs f and then after: with nil if f returned, and otherwise with the panic or
// Goexit. After a Goexit the goroutine still ends.
func Catch(f func(), after func(*sluice.PanicError)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
		} else {
			after(&sluice.PanicError{Value: recover(), Stack: debug.Stack()})
		}
	}()
	f()
	returned = true
}
