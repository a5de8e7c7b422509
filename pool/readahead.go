package pool

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/workers"
)

// burstTime is the shortest time over which a paced pool's speed is judged. What it does in a
// moment may be its Burst, and says nothing of the next second.
const burstTime = 100 * time.Millisecond

// A readAhead decides how many items Map or Each may have waiting for their first try: Queue, or
// if that is unset, about a second's work. A full default Queue at 5/s would run on for three
// minutes after its source had ended, while no queue at all would stall on a source that fetches
// a page now and then. It starts at 1, and at most doubles at each review.
type readAhead struct {
	limit atomic.Int64

	// The rest belongs to the goroutine that reads the source.
	engine   *workers.Engine // nil if Queue is set
	finished func() uint64   // counts the items that are done with
	most     float64         // that the limit may be
	shortest time.Duration   // between two reviews

	reviewed     time.Time // when it last was
	finishedThen uint64
	readSince    int64
}

func newReadAhead(cfg Config, engine *workers.Engine, finished func() uint64) *readAhead {
	r := &readAhead{finished: finished, most: workers.DefaultQueue, reviewed: time.Now()}
	if cfg.Queue > 0 {
		r.limit.Store(int64(cfg.Queue))
		return r
	}
	if cfg.Rate != (sluice.Rate{}) {
		r.most = min(r.most, float64(cfg.Rate.N)/cfg.Rate.Per.Seconds())
	} else if cfg.Limiter != nil {
		r.shortest = burstTime
	}
	r.engine = engine
	r.set(1)
	return r
}

func (r *readAhead) set(limit int64) {
	if r.limit.Swap(limit) != limit {
		r.engine.SetReadAhead(int(limit))
	}
}

// count notes that an item has been read. The limit is reviewed when that many have been, or
// after a second.
func (r *readAhead) count() {
	limit := r.limit.Load()
	r.readSince++
	if r.engine == nil {
		return
	}
	if limit >= 64 && r.readSince%16 != 0 { // the items are tiny, and the clock would cost them dearly
		return
	}
	elapsed := time.Since(r.reviewed)
	if elapsed < time.Second && (r.readSince < limit || elapsed < r.shortest) {
		return
	}
	finished := r.finished()
	perSecond := float64(finished-r.finishedThen) / max(elapsed, 1).Seconds()
	least := limit // so many were read within a second, even if the workers have yet to get to them
	if elapsed >= time.Second {
		least = 1
	}
	wanted := min(perSecond, float64(2*limit), r.most)
	r.set(max(int64(wanted), least))
	r.reviewed, r.finishedThen, r.readSince = r.reviewed.Add(elapsed), finished, 0
}
