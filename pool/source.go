package pool

import (
	"iter"
	"runtime"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/workers"
)

// turnsToYield is how many times a source is given the processor, to yield its next item or
// end, before it is taken to be blocked. Time cannot measure that: inside a synctest
// bubble, any wait would move the clock.
const turnsToYield = 1000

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

// read hands each item of in to take, until take returns false, and then calls end.
func read[T any](in iter.Seq[T], take func(T) bool, end func()) *reader {
	r := &reader{done: make(chan struct{})}
	go workers.Catch(func() {
		for item := range in {
			r.state.Store(inYield)
			if !take(item) || !r.state.CompareAndSwap(inYield, inSource) {
				return
			}
		}
	}, func(panicked *sluice.PanicError) {
		r.panicked = panicked
		close(r.done)
		end()
	})
	return r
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

// join waits for the reader, unless the source is blocked. Call it once the pool has
// stopped, so that take does not block and soon returns false.
func (r *reader) join() {
	for i := 0; i < turnsToYield && !r.ended(); i++ {
		if r.state.CompareAndSwap(inYield, dismissed) {
			<-r.done
		}
		runtime.Gosched()
	}
}
