package workers

import (
	"math"

	"github.com/sluice/sluice/internal/container"
)

const noCutoff = math.MaxInt64

// inOrder is the state behind Config.FailInOrder, which Map uses. If item 7 fails, those
// after it are cancelled or never start, while 1 to 6 go on. If 3 then fails, so are 4 to 6.
type inOrder[T any] struct {
	cutoff int64 // the seq of the earliest item that has failed, or noCutoff
	// From the first failure on, latest has the workers by the last item that each began,
	// latest first, so that a further failure visits only those that it stops.
	latest container.Heap[int64, *worker[T]]
}

func (e *Engine[T]) failInOrder(j *job[T], err error) {
	if e.cutoff == noCutoff {
		for w := range e.workers {
			e.watch(w)
		}
	}
	e.cutoff, e.err = j.seq, err
	e.seal()
	for -e.latest.MinKey() > e.cutoff {
		if w := e.latest.Pop(); w.isCutOff() {
			w.cancel(err)
		}
	}
	e.cfg.FailInOrder(j.item, err)
}

func (e *Engine[T]) watch(w *worker[T]) { e.latest.Set(&w.inLatest, -w.job.seq, 0, w) }

// isCutOff reports that w is running an item after one that failed. Its context is then
// cancelled, so it can run no other.
func (w *worker[T]) isCutOff() bool {
	return w.job.seq > w.engine.cutoff && w.step != waitingForLimiter
}
