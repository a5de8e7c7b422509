package workers

import "sync"

// This file is an optimisation, and the Engine is complete without it.
//
// Each garbage collection scans the stack of every blocked caller, so with 10,000 of them, what Do
// allocates is a fifth of its cost. A caller and its channel are half of that, and are used again.

// spareCallers belongs to one Engine, since a channel cannot pass from one synctest bubble to another.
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
