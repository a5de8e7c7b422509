package memstore

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// sweepGap is the least time before a sweep, so that keys which come and go
// quickly are collected in batches.
const sweepGap = time.Second

// A sweeper runs a sweep on a timer, which is armed only while a sweep is wanted.
type sweeper struct {
	sweep func()

	at      atomic.Int64 // when the timer fires, or Never; written under mu
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	pending sync.WaitGroup // the armed timer, and sweeps under way
}

// newSweeper returns a sweeper that is not armed.
func newSweeper(sweep func()) *sweeper {
	s := &sweeper{sweep: sweep}
	s.at.Store(int64(arith.Never))
	return s
}

// runBy asks for a sweep at the given time, or soon after.
func (s *sweeper) runBy(at, now time.Duration) {
	if at = max(at, now+sweepGap); int64(at) >= s.at.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || int64(at) >= s.at.Load() {
		return
	}
	s.at.Store(int64(at))
	s.disarm()
	s.pending.Add(1)
	s.timer = time.AfterFunc(at-now, s.run)
}

func (s *sweeper) run() {
	defer s.pending.Done()
	s.mu.Lock()
	s.at.Store(int64(arith.Never))
	s.mu.Unlock()
	s.sweep()
}

func (s *sweeper) disarm() {
	if s.timer != nil && s.timer.Stop() {
		s.pending.Done()
	}
}

// stop returns once no sweep is running, and none will.
func (s *sweeper) stop() {
	s.mu.Lock()
	s.stopped = true
	s.disarm()
	s.mu.Unlock()
	s.pending.Wait()
}
