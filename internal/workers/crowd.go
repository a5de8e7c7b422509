package workers

import (
	"sync"

	"github.com/sluice/sluice/internal/spin"
)

// This file is an optimisation, for thousands of goroutines in Do at once. The Engine would be
// complete with a plain mutex, a new caller for each call, and a send in place of sendLater.

// A mutex is the Engine's lock. To wake a goroutine that has slept long takes several cache misses
// and perhaps a system call, while the whole crowd waits for the lock. So Unlock does the waking.
type mutex struct {
	spin.Mutex
	answered *caller // the first of those to be woken
}

// pendingAnswer is a caller's part in that.
type pendingAnswer struct {
	err  error
	next *caller
}

// lockWithoutSpinning is for all but the fast path. Spinning pays only where the lock is held for
// nanoseconds.
func (m *mutex) lockWithoutSpinning() { m.Mutex.Mutex.Lock() }

// sendLater has Unlock send c its answer.
func (m *mutex) sendLater(c *caller, err error) {
	c.pending = pendingAnswer{err, m.answered}
	m.answered = c
}

// Unlock unlocks m, and then wakes the callers who were answered meanwhile.
func (m *mutex) Unlock() {
	c := m.answered
	m.answered = nil
	m.Mutex.Unlock()
	for c != nil {
		pending := c.pending // once c has its answer, it may be used again
		c.answer <- pending.err
		c = pending.next
	}
}

// spareCallers halves what Do allocates, which matters since each garbage collection scans the stack
// of every caller. Each Engine has its own: a channel cannot pass from one synctest bubble to another.
type spareCallers struct{ pool sync.Pool }

func (s *spareCallers) get() *caller {
	if c, ok := s.pool.Get().(*caller); ok {
		return c
	}
	return &caller{answer: make(chan error, 1)}
}

// put takes back a caller that has received its answer.
func (s *spareCallers) put(c *caller) {
	*c = caller{answer: c.answer}
	s.pool.Put(c)
}
