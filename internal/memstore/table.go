package memstore

import (
	"math/bits"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// A table maps ids to values, by linear probing. A Go map would take twice the
// memory, and would never give it back.
//
// Probing reads only the tags, which are small enough to stay in the cache. That
// lets the table run nearly full, and grow in small steps.
type table[V any] struct {
	tags  []uint16 // 0 marks a free slot, and there is always one
	slots []slot[V]
	n     int
}

type slot[V any] struct {
	hash  uint64
	value V
}

// find returns the value of k, or nil. The pointer is good until the table changes.
func (t *table[V]) find(k id) *V {
	if i := t.index(k); i >= 0 {
		return &t.slots[i].value
	}
	return nil
}

func (t *table[V]) index(k id) int {
	if t.n == 0 {
		return -1
	}
	for i := t.home(k.hash); t.tags[i] != 0; i = t.next(i) {
		if t.tags[i] == k.tag && t.slots[i].hash == k.hash {
			return i
		}
	}
	return -1
}

// remove removes the value of k, and reports whether there was one.
func (t *table[V]) remove(k id) bool {
	i := t.index(k)
	if i < 0 {
		return false
	}
	t.take(i)
	t.n--
	for i = t.next(i); t.tags[i] != 0; i = t.next(i) { // the free slot would cut their probes short
		tag := t.tags[i]
		t.place(tag, t.take(i))
	}
	return true
}

// add returns a zero value for k, which must not be in the table.
func (t *table[V]) add(k id) *V {
	t.n++
	if t.n > len(t.slots)-len(t.slots)/10-1 {
		t.resize()
	}
	return t.place(k.tag, slot[V]{hash: k.hash})
}

// sweep removes the values that have ended by now. It returns how many they
// were, and when the first of the others ends.
func (t *table[V]) sweep(now time.Duration, end func(*V) time.Duration) (removed int, next time.Duration) {
	next = arith.Never
	gap := false // in this run of taken slots, where it would cut a probe short
	i := slices.Index(t.tags, 0)
	for range t.tags {
		i = t.next(i)
		tag := t.tags[i]
		if tag == 0 {
			gap = false
			continue
		}
		ends := end(&t.slots[i].value)
		if ends <= now {
			t.take(i)
			gap = true
			removed++
			continue
		}
		next = min(next, ends)
		if gap {
			t.place(tag, t.take(i))
		}
	}
	t.n -= removed
	if t.n == 0 {
		*t = table[V]{}
	} else if len(t.slots) > 4*t.n+8 {
		t.resize()
	}
	return removed, next
}

// resize leaves the table about three quarters full.
func (t *table[V]) resize() {
	old := *t
	t.slots = slices.Grow([]slot[V](nil), t.n+t.n/4+3)
	t.slots = t.slots[:cap(t.slots)] // the allocator rounds up, so use it all
	t.tags = make([]uint16, len(t.slots))
	for i, tag := range old.tags {
		if tag != 0 {
			t.place(tag, old.slots[i])
		}
	}
}

func (t *table[V]) place(tag uint16, s slot[V]) *V {
	i := t.home(s.hash)
	for t.tags[i] != 0 {
		i = t.next(i)
	}
	t.tags[i], t.slots[i] = tag, s
	return &t.slots[i].value
}

func (t *table[V]) take(i int) (s slot[V]) {
	s, t.slots[i], t.tags[i] = t.slots[i], s, 0
	return s
}

func (t *table[V]) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(t.tags)))
	return int(i)
}

func (t *table[V]) next(i int) int {
	if i++; i == len(t.tags) {
		return 0
	}
	return i
}
