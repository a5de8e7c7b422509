package meter

import (
	"math/bits"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// An id stands for a key, whose text is never kept.
type id struct {
	hash  uint64
	shard uint16
	tag   uint16 // more of the hash; never 0
}

// A table maps ids to counts, by linear probing. A Go map would take twice the
// memory, and would never give it back.
//
// Probing reads only the tags, which are small enough to stay in the cache. That
// lets the table run nearly full, and grow in small steps.
type table[C any] struct {
	tags  []uint16 // 0 marks a free slot, and there is always one
	slots []slot[C]
	n     int
}

type slot[C any] struct {
	hash  uint64
	count C
}

// find returns the count of k, or nil. The pointer is good until add or sweep.
func (t *table[C]) find(k id) *C {
	if t.n == 0 {
		return nil
	}
	for i := t.home(k.hash); t.tags[i] != 0; i = t.next(i) {
		if t.tags[i] == k.tag && t.slots[i].hash == k.hash {
			return &t.slots[i].count
		}
	}
	return nil
}

// add returns a zero count for k, which must not be in the table.
func (t *table[C]) add(k id) *C {
	if t.n++; t.n > len(t.slots)-len(t.slots)/10-1 {
		t.resize()
	}
	return t.place(k.tag, slot[C]{hash: k.hash})
}

// sweep removes the counts that have ended by now. It returns how many they
// were, and when the first of the others ends.
func (t *table[C]) sweep(now time.Duration, end func(*C) time.Duration) (removed int, next time.Duration) {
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
		ends := end(&t.slots[i].count)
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
	if t.n -= removed; t.n == 0 {
		*t = table[C]{}
	} else if len(t.slots) > 4*t.n+8 {
		t.resize()
	}
	return removed, next
}

// resize leaves the table about three quarters full.
func (t *table[C]) resize() {
	old := *t
	t.slots = slices.Grow([]slot[C](nil), t.n+t.n/4+3)
	t.slots = t.slots[:cap(t.slots)] // the allocator rounds up, so use it all
	t.tags = make([]uint16, len(t.slots))
	for i, tag := range old.tags {
		if tag != 0 {
			t.place(tag, old.slots[i])
		}
	}
}

func (t *table[C]) place(tag uint16, s slot[C]) *C {
	i := t.home(s.hash)
	for t.tags[i] != 0 {
		i = t.next(i)
	}
	t.tags[i], t.slots[i] = tag, s
	return &t.slots[i].count
}

func (t *table[C]) take(i int) (s slot[C]) {
	s, t.slots[i], t.tags[i] = t.slots[i], s, 0
	return s
}

func (t *table[C]) home(hash uint64) int {
	i, _ := bits.Mul64(hash, uint64(len(t.tags)))
	return int(i)
}

func (t *table[C]) next(i int) int {
	if i++; i == len(t.tags) {
		return 0
	}
	return i
}
