package expiring

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// sweepGap is the least time before a sweep, so that keys which come and go
// quickly are collected in batches.
const sweepGap = time.Second

// A Sweeper runs a sweep on a timer, which is armed only while a sweep is wanted.
type Sweeper struct {
	sweep func()

	at      atomic.Int64 // when the timer fires, or Never; written under mu
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	pending sync.WaitGroup // the armed timer, and sweeps under way
}

// NewSweeper returns a Sweeper that is not armed.
func NewSweeper(sweep func()) *Sweeper {
	s := &Sweeper{sweep: sweep}
	s.at.Store(int64(arith.Never))
	return s
}

// RunBy asks for a sweep at the given time, or soon after.
func (s *Sweeper) RunBy(at, now time.Duration) {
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

func (s *Sweeper) run() {
	defer s.pending.Done()
	s.mu.Lock()
	s.at.Store(int64(arith.Never))
	s.mu.Unlock()
	s.sweep()
}

func (s *Sweeper) disarm() {
	if s.timer != nil && s.timer.Stop() {
		s.pending.Done()
	}
}

// Stop returns once no sweep is running, and none will.
func (s *Sweeper) Stop() {
	s.mu.Lock()
	s.stopped = true
	s.disarm()
	s.mu.Unlock()
	s.pending.Wait()
}
