package priority

import (
	"time"

	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/workers"
)

// firstTier tells whether the first tier keeps a Limiter, or the workers, busy by itself.
//
// Only then does a lower tier need its credit to get a start. At other times, that credit would
// make a chat for which a Quota has room sit behind a batch item that may wait a minute for it.
type firstTier struct {
	since     time.Duration // when the tier last began to wait
	running   int           // of all tiers, at that time
	workers   int           // at its latest start
	busyUntil time.Duration
}

func (f *firstTier) arrived(now time.Duration, running int) { f.since, f.running = now, running }

func (f *firstTier) foundNoWorker() bool { return f.workers > 0 && f.running >= f.workers }

// started notes a start, and reports whether it was easy: it kept no other tier from anything.
//
// Say its item waited 3 s. If the next comes within another 3 s, the tier is waiting most of the time.
func (f *firstTier) started(s workers.Start, workerCount int, now time.Duration) (easy bool) {
	f.workers, f.busyUntil = workerCount, 0
	if !s.Easy {
		f.busyUntil = now + s.Waited + pace.MaxLate
	}
	return s.Easy && !f.foundNoWorker()
}

// isBusy is for a tier that is waiting.
func (f *firstTier) isBusy() bool { return f.since <= f.busyUntil || f.foundNoWorker() }
