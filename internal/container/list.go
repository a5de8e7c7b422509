package container

// A Node is a value's place in at most one List. It lives inside its value, so that moving
// the value from one list to another allocates nothing.
type Node[T any] struct {
	Value      T
	list       *List[T]
	prev, next *Node[T]
}

// List is a doubly linked list. The zero List is empty. It must not be copied after its
// first use.
type List[T any] struct {
	front, back *Node[T]
	n           int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.n }

// Front returns the first value, or the zero T.
func (l *List[T]) Front() (v T) {
	if l.front != nil {
		v = l.front.Value
	}
	return v
}

// All yields the values in order. The loop may remove the one that it is given.
func (l *List[T]) All(yield func(T) bool) {
	for n := l.front; n != nil; {
		next := n.next
		if !yield(n.Value) {
			return
		}
		n = next
	}
}

// Has reports whether n is in l.
func (l *List[T]) Has(n *Node[T]) bool { return n.list == l }

// Push puts n at the back of l, taking it out of any list that it is in.
func (l *List[T]) Push(n *Node[T]) {
	n.Remove()
	n.list, n.prev = l, l.back
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.n++
}

// Include sees to it that n is in l, or that it is not. If it is there already, it keeps its place.
func (l *List[T]) Include(n *Node[T], in bool) {
	switch {
	case in && !l.Has(n):
		l.Push(n)
	case !in && l.Has(n):
		n.Remove()
	}
}

// Listed reports whether n is in a list.
func (n *Node[T]) Listed() bool { return n.list != nil }

// Next returns the value behind n, or the zero T.
func (n *Node[T]) Next() (v T) {
	if n.next != nil {
		v = n.next.Value
	}
	return v
}

// Remove takes n out of its list, if any.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.list, n.prev, n.next = nil, nil, nil
	l.n--
}
