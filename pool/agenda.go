package pool

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// agenda is a min-heap of values by time. container/heap would allocate for
// each entry that passes through its interface.
type agenda[V any] []entry[V]

type entry[V any] struct {
	at    time.Duration
	value V
}

// next returns the earliest time, or Never.
func (a agenda[V]) next() time.Duration {
	if len(a) == 0 {
		return arith.Never
	}
	return a[0].at
}

func (a *agenda[V]) add(at time.Duration, v V) {
	h := append(*a, entry[V]{at, v})
	for i := len(h) - 1; h[i].at < h[(i-1)/2].at; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*a = h
}

// pop removes the earliest entry, which must exist.
func (a *agenda[V]) pop() (time.Duration, V) {
	h, n := *a, len(*a)-1
	first := h[0]
	h[0], h[n] = h[n], entry[V]{}
	h = h[:n]
	for i, child := 0, 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && h[child+1].at < h[child].at {
			child++
		}
		if h[i].at <= h[child].at {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	if cap(h) > 4096 && n < cap(h)/8 {
		h = append(agenda[V](nil), h...) // gives the memory back
	}
	*a = h
	return first.at, first.value
}
