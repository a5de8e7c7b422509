package workers

import (
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/retry"
)

// trimEvery is how often idle workers are counted. Those beyond the most that were busy
// since the last count leave, so none stays idle for more than twice this long.
const trimEvery = 30 * time.Second

// workerSet is an Engine's workers.
type workerSet[T any] struct {
	workers map[*worker[T]]struct{}
	free    *worker[T] // the one that is serving the loop, until it has something to do
	parked  sync.Cond
	idle    int  // parked, and not yet signalled
	waking  bool // one is on its way to look, and will wake the next
	leaving int  // so many are to leave when they wake

	peak   int           // the most handlers running since the last trim
	trimAt time.Duration // or Never
}

// A worker takes one step at a time outside the lock.
type worker[T any] struct {
	scope
	engine *Engine[T]
	task[T]

	// Only with FailInOrder.
	cancel   context.CancelCauseFunc
	inLatest container.HeapIndex

	// What the adaptive limits noted of the running item.
	keyLearner        *adapt.Controller
	keyCall, poolCall adapt.Call
}

// A task is what a worker has in hand. It is cleared afterwards, so that a parked
// worker keeps no item alive.
type task[T any] struct {
	step  step
	queue *Queue[T]
	job   job[T]
	ask   *ask
	answer
	again   *retry.Error // what the handler's error wraps, if it asks for another try
	failure error        // for OnError
}

type step uint8

const (
	noStep step = iota
	waitingForLimiter
	handling
	reportingError
)

// wakeOne sees to it that a worker will look at the queues. It wakes only one at a
// time: waking one for each item would cost more than a short handler does.
func (e *Engine[T]) wakeOne() {
	switch {
	case e.waking:
	case e.idle > 0:
		e.waking = true
		e.idle--
		e.parked.Signal()
	case len(e.workers) < e.maxGoroutines(): // otherwise one is awake, and has yet to look
		e.waking = true
		w := &worker[T]{engine: e, scope: scope{Context: e.ctx, key: &e.key}}
		if e.cfg.FailInOrder != nil {
			w.Context, w.cancel = context.WithCancelCause(e.ctx)
		}
		e.workers[w] = struct{}{}
		e.wg.Go(func() { w.run(nil) })
	}
}

// maxGoroutines is Workers, and one more for the lower tiers' ask of a Quota.
func (e *Engine[T]) maxGoroutines() int {
	if e.quota != nil {
		return e.cfg.Workers + 1
	}
	return e.cfg.Workers
}

// dismiss makes up to n parked workers leave.
func (e *Engine[T]) dismiss(n int) {
	for ; n > 0 && e.idle > 0; n-- {
		e.idle--
		e.leaving++
		e.parked.Signal()
	}
}

// trim dismisses the workers that have not been needed since the last trim.
func (e *Engine[T]) trim(now time.Duration) {
	e.dismiss(len(e.workers) - e.leaving - e.peak)
	e.peak, e.trimAt = e.running, arith.Never
	if e.idle > 0 {
		e.trimAt = now + trimEvery
	}
}

// run takes steps until the worker is not needed. If user code panics or calls
// runtime.Goexit, the worker goes on in a new goroutine, with that as the step's error.
func (w *worker[T]) run(err error) {
	e, locked := w.engine, true
	Catch(func() {
		e.mu.Lock()
		for err == nil && w.nextPlainItem() || w.nextStep(err) {
			e.mu.Unlock()
			locked = false
			err = w.takeStep()
			locked = true
			e.mu.Lock()
		}
		e.mu.Unlock()
	}, func(panicked *sluice.PanicError) {
		switch {
		case panicked == nil:
		case locked:
			panic(panicked) // a fault of ours
		default:
			e.wg.Go(func() { w.run(panicked) })
		}
	})
}

func (w *worker[T]) takeStep() error {
	switch w.step {
	case waitingForLimiter:
		return w.callLimiter()
	case reportingError:
		return w.callOnError()
	}
	if w.badCost != nil {
		return w.badCost
	}
	err := w.engine.cfg.Handle(w.handlerContext(), w.job.item)
	if err != nil {
		w.again, _ = errors.AsType[*retry.Error](err)
	}
	return err
}

// nextPlainItem is a short cut through nextStep that halves the cost of a tiny item. When
// nothing but the workers limits a pool, and an item from Submit has succeeded, the loop
// could only give the same worker the next such item, with as many running as before.
func (w *worker[T]) nextPlainItem() bool {
	e, q := w.engine, w.queue
	switch {
	case w.step != handling, w.job.record != nil: // the last step was no plain item
		return false
	case q.ready == 0, q.ready != q.fresh.Len(), q.gaps > 0, q.fresh.At(0).record != nil: // the next may not be
		return false
	case e.timed(), e.running > e.cfg.Workers: // a limit may hold it back
		return false
	case e.closing, e.cutoff != noCutoff, e.ctx.Err() != nil: // the pool is ending
		return false
	}
	q.Group.stats.Completed++
	w.job = q.fresh.Pop()
	w.open()
	e.count(q, -1, -1)
	if q.blocked.Len() > 0 {
		e.acceptBlocked(q.Group)
	}
	return true
}

// nextStep ends the last step with its error, and blocks until there is another. It
// returns false if the worker has left.
func (w *worker[T]) nextStep(err error) bool {
	e := w.engine
	e.noticeContext()
	e.observe()
	switch w.step {
	case noStep:
		e.waking = false
	case waitingForLimiter:
		e.noteAnswer(w, err)
	case reportingError:
		e.noteReport(w, err)
	case handling:
		w.failure = e.noteOutcome(w, err)
		if w.failure != nil {
			w.step = reportingError
			e.loop.Serve()
			return true
		}
	}
	cutOff := w.isCutOff()
	w.task = task[T]{}

	for !cutOff && !e.stopped && len(e.workers) <= e.maxGoroutines() {
		e.free = w
		e.loop.Serve() // Engine.Start may give w a step
		e.free = nil
		if w.step != noStep {
			return true
		}
		if !w.park() {
			break
		}
	}
	w.leave()
	return false
}

// park waits until there may be something to do. It returns false if w is to leave.
func (w *worker[T]) park() bool {
	switch e := w.engine; {
	case e.stopped:
	case e.trimAt == arith.Never:
		e.trimAt = e.loop.Read().Now + trimEvery // and look again, which sets the alarm
	default:
		e.idle++
		e.parked.Wait()
		e.waking = false
		e.noticeContext()
		e.observe()
		if e.leaving > 0 {
			e.leaving--
			return false
		}
	}
	return true
}

func (w *worker[T]) leave() {
	e := w.engine
	if w.cancel != nil {
		w.cancel(nil)
	}
	delete(e.workers, w)
	// A map never shrinks, so while idle workers leave, copy it each time it has halved.
	if n := len(e.workers); n&(n+1) == 0 && e.leaving > 0 {
		e.workers = maps.Collect(maps.All(e.workers))
	}
	e.loop.Serve()
}

// begin gives w a job to handle.
func (w *worker[T]) begin(q *Queue[T], j job[T]) {
	w.step, w.queue, w.job = handling, q, j
	w.open()
	if e := w.engine; e.cutoff != noCutoff {
		e.watch(w)
	}
	if j.wasTried() && w.badCost == nil {
		q.Group.stats.Retried++
	}
	if c := j.caller(); c != nil {
		c.waiter.Leave() // it now waits for the handler, whatever becomes of its context
	}
}

// Catch runs f and then after: with nil if f returned, and otherwise with the panic or
// Goexit. After a Goexit the goroutine still ends, so call Catch last.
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
