package pool

import (
	"context"
	"iter"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/workers"
)

const (
	// turnsToYield is how many times a source is given the processor, to yield its next item or
	// end, before it is taken to be blocked. Time cannot measure that inside a synctest bubble,
	// where any wait would move the clock.
	turnsToYield = 1000
	// stragglerWait is how long it is given on the real clock, where it may be in the
	// middle of a read, or on a thread that is not running, with an item that would be lost.
	stragglerWait = 100 * time.Millisecond
)

// A reader ranges over a source on a goroutine of its own, so that Map and Each can
// return while the source is blocked.
type reader struct {
	state    atomic.Int32
	done     chan struct{}
	panicked *sluice.PanicError // set before done is closed
}

// The states of a reader.
const (
	inSource = iota
	inYield
	dismissed // in yield, which must now return false
)

// read hands each item of in to take, until take returns false, and then has the engine drain.
// ctx is the one that the engine was given.
func read[T any](ctx context.Context, in iter.Seq[T], engine *workers.Engine, take func(T) bool) *reader {
	r := &reader{done: make(chan struct{})}
	go r.run(engine, func() {
		for item := range in {
			r.state.Store(inYield)
			if !take(item) || !r.state.CompareAndSwap(inYield, inSource) {
				return
			}
		}
		// The source may have ended because ctx has, which the engine hears a moment later. If it
		// drained in between, a run that was cut short would count as a success.
		if ctx.Err() != nil {
			<-engine.Done()
		}
	})
	return r
}

func (r *reader) run(engine *workers.Engine, loop func()) {
	workers.Catch(loop, func(panicked *sluice.PanicError) {
		r.panicked = panicked
		close(r.done)
		engine.Seal()
	})
}

// ended reports whether the source has returned or panicked.
func (r *reader) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// join waits for the reader, unless the source is blocked. Call it once the pool has stopped,
// so that take does not block and soon returns false. patience is real time only.
func (r *reader) join(patience time.Duration) {
	begin := time.Now()
	for range turnsToYield {
		if r.ended() || time.Since(begin) > stragglerWait { // in a busy process, a turn takes 10 ms or more
			break
		}
		if r.state.CompareAndSwap(inYield, dismissed) {
			<-r.done
		}
		runtime.Gosched()
	}
	if r.ended() || time.Since(begin) == 0 { // only a bubble's clock has stood still
		return
	}
	select {
	case <-r.done:
	case <-time.After(patience - time.Since(begin)):
	}
}
