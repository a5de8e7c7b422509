package container

// ringKeeps is the capacity that a ring never shrinks below, so that a queue of the
// default size stops allocating once it is warm.
const ringKeeps = 2048

// Ring is a FIFO queue of T. The zero Ring is empty. It must not be copied after its
// first use.
type Ring[T any] struct {
	buf     []T // its length is 0 or a power of two
	head, n int
	first   [1]T // the first buf: most keys never queue a second item
}

// Len returns the number of elements.
func (r *Ring[T]) Len() int { return r.n }

// At returns the i-th element from the front. The pointer is good until the
// ring's length changes.
func (r *Ring[T]) At(i int) *T { return &r.buf[(r.head+i)&(len(r.buf)-1)] }

// Push adds v at the back.
func (r *Ring[T]) Push(v T) {
	if r.n == len(r.buf) {
		r.resize(max(2*r.n, 1))
	}
	*r.At(r.n) = v
	r.n++
}

// Pop removes and returns the front element. The ring must not be empty.
func (r *Ring[T]) Pop() T {
	var v T
	v, r.buf[r.head] = r.buf[r.head], v
	r.head = (r.head + 1) & (len(r.buf) - 1)
	r.n--
	if len(r.buf) > ringKeeps && r.n < len(r.buf)/8 {
		r.resize(len(r.buf) / 2)
	}
	return v
}

func (r *Ring[T]) resize(size int) {
	if size == 1 {
		r.buf = r.first[:]
		return
	}
	buf := make([]T, size)
	n := copy(buf[:r.n], r.buf[r.head:])
	copy(buf[n:r.n], r.buf)
	r.buf, r.head, r.first = buf, 0, [1]T{}
}
