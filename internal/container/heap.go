package container

// heapKeeps is the capacity that a heap never shrinks below.
const heapKeeps = 1024

// fanOut is how many children an entry has. Each move writes to a value's HeapIndex, which in a
// large heap is a cache miss, and four children halve the moves that two would take.
const fanOut = 4

// HeapIndex is where a value stands in one Heap, which keeps it up to date. The zero
// HeapIndex is in no heap.
type HeapIndex struct{ plusOne int32 }

// Listed reports whether the value is in the heap.
func (i *HeapIndex) Listed() bool { return i.plusOne > 0 }

// Heap orders values of type V by a key of type K, then by a tie-breaker. Its values can be
// moved or removed. The zero Heap is empty. container/heap would allocate for each value
// that passes through its interface.
type Heap[K ~int64, V any] struct{ entries []entry[K, V] }

type entry[K ~int64, V any] struct {
	key   K
	tie   int64
	index *HeapIndex
	value V
}

// Len returns the number of values.
func (h *Heap[K, V]) Len() int { return len(h.entries) }

// MinKey returns the least key, or the largest K if the heap is empty.
func (h *Heap[K, V]) MinKey() K {
	if len(h.entries) == 0 {
		return 1<<63 - 1
	}
	return h.entries[0].key
}

// Min returns the value with the least key. The heap must not be empty. The pointer
// is good until the heap changes.
func (h *Heap[K, V]) Min() *V { return &h.entries[0].value }

// All yields the values, in no order. The loop must not change the heap.
func (h *Heap[K, V]) All(yield func(V) bool) {
	for i := range h.entries {
		if !yield(h.entries[i].value) {
			return
		}
	}
}

// Ascend yields the values in order, at a cost that follows the number yielded. The loop must not
// use the heap.
func (h *Heap[K, V]) Ascend(yield func(V) bool) {
	var popped []entry[K, V]
	for more := true; more && h.Len() > 0; {
		popped = append(popped, h.entries[0])
		more = yield(h.Pop())
	}
	for _, e := range popped {
		h.Set(e.index, e.key, e.tie, e.value)
	}
}

// Set adds a value, or moves the one that is at index.
func (h *Heap[K, V]) Set(index *HeapIndex, key K, tie int64, value V) {
	if !index.Listed() {
		h.entries = append(h.entries, entry[K, V]{})
		index.plusOne = int32(len(h.entries))
	}
	h.place(int(index.plusOne)-1, entry[K, V]{key, tie, index, value})
}

// Pop removes and returns the value with the least key. The heap must not be empty.
func (h *Heap[K, V]) Pop() V { return h.Remove(h.entries[0].index) }

// Remove removes and returns the value at index, if there is one.
func (h *Heap[K, V]) Remove(index *HeapIndex) (value V) {
	if !index.Listed() {
		return value
	}
	i, n := int(index.plusOne)-1, len(h.entries)-1
	value, last := h.entries[i].value, h.entries[n]
	h.entries[n], h.entries, index.plusOne = entry[K, V]{}, h.entries[:n], 0
	if i < n {
		h.place(i, last)
	}
	if cap(h.entries) > heapKeeps && n < cap(h.entries)/8 {
		h.entries = append(make([]entry[K, V], 0, 2*n), h.entries...)
	}
	return value
}

// place puts e in the hole at i, having moved the hole up or down to where e belongs.
func (h *Heap[K, V]) place(i int, e entry[K, V]) {
	all := h.entries
	move := func(from int) {
		all[i] = all[from]
		all[i].index.plusOne = int32(i + 1)
		i = from
	}
	for i > 0 && e.before(&all[(i-1)/fanOut]) {
		move((i - 1) / fanOut)
	}
	for first := fanOut*i + 1; first < len(all); first = fanOut*i + 1 {
		child := first
		for other := first + 1; other < min(first+fanOut, len(all)); other++ {
			if all[other].before(&all[child]) {
				child = other
			}
		}
		if !all[child].before(&e) {
			break
		}
		move(child)
	}
	all[i], e.index.plusOne = e, int32(i+1)
}

func (e *entry[K, V]) before(other *entry[K, V]) bool {
	return e.key < other.key || e.key == other.key && e.tie < other.tie
}
