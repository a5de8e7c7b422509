package tokenchan

import (
	"sync"
	"sync/atomic"
)

// A tally is a counter that many goroutines can add to at once.
//
// A refusal writes nothing but its count. If all the cores added to one word, they would spend
// their time passing its cache line around, at a cost that depends on which cores they are. So
// once two callers have collided, each processor counts in a line of its own.
type tally struct {
	alone   atomic.Uint64 // the count from before that
	stripes atomic.Pointer[stripes]
}

type stripes struct {
	counts [16]struct {
		_ [120]byte // some processors fetch 128 bytes at once
		n atomic.Uint64
	}
	// Go does not say which processor a goroutine is on, but a Pool tends to give back what was
	// put in on the same one. If two share a count, they are slower, and nothing is lost.
	byProcessor sync.Pool // of pointers into counts
	handedOut   atomic.Uint32
}

func (t *tally) add() {
	s := t.stripes.Load()
	if s == nil {
		n := t.alone.Load()
		if t.alone.CompareAndSwap(n, n+1) {
			return
		}
		t.stripes.CompareAndSwap(nil, new(stripes))
		s = t.stripes.Load()
	}
	count, ok := s.byProcessor.Get().(*atomic.Uint64)
	if !ok {
		count = &s.counts[s.handedOut.Add(1)%uint32(len(s.counts))].n
	}
	count.Add(1)
	s.byProcessor.Put(count)
}

func (t *tally) sum() uint64 {
	sum := t.alone.Load()
	s := t.stripes.Load()
	if s != nil {
		for i := range s.counts {
			sum += s.counts[i].n.Load()
		}
	}
	return sum
}
