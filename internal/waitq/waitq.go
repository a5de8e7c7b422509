// Package waitq keeps blocked callers in arrival order, under their owner's mutex.
//
// The owner ends a wait with Wake, which gives the caller its result. It can also Nudge a caller,
// which keeps its place and runs only to serve the queue: admit.Blocking says why.
package waitq

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/sluice/sluice/internal/container"
)

// ErrNudged is what Wait returns after a Nudge. The waiter has kept its place.
var ErrNudged = errors.New("waitq: nudged")

// Waiter is one blocked caller.
type Waiter[T any] struct {
	Value  T
	result chan error // has room for a nudge and the result, so no send blocks
	nudged bool
	node   container.Node[*Waiter[T]] // in no list once woken
}

// Queue is the waiters for one thing, in order. The zero Queue is empty.
type Queue[T any] struct{ list container.List[*Waiter[T]] }

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return q.list.Len() }

// Front returns the waiter who came first, or nil.
func (q *Queue[T]) Front() *Waiter[T] { return q.list.Front() }

// All yields the waiters in order. The loop may wake the one that it is given.
func (q *Queue[T]) All() iter.Seq[*Waiter[T]] { return q.list.All }

// Push puts w at the back, taking it out of any queue that it is in.
func (q *Queue[T]) Push(w *Waiter[T]) {
	w.node.Value = w
	q.list.Push(&w.node)
}

// WakeAll wakes every waiter with err.
func (q *Queue[T]) WakeAll(err error) {
	for q.Len() > 0 {
		q.Front().Wake(err)
	}
}

// Wake takes w out of its queue and makes its Wait return err. The waiter may
// be reused at once, so read its Value first.
func (w *Waiter[T]) Wake(err error) {
	w.Leave()
	w.result <- err
}

// Nudge makes w's Wait return ErrNudged. Further nudges do nothing until Resume.
func (w *Waiter[T]) Nudge() {
	if !w.nudged {
		w.nudged = true
		w.result <- ErrNudged
	}
}

// Resume readies a nudged waiter for its next Wait.
func (w *Waiter[T]) Resume() { w.nudged = false }

// Next returns the waiter behind w, or nil.
func (w *Waiter[T]) Next() *Waiter[T] { return w.node.Next() }

// Queued reports whether w is in a queue.
func (w *Waiter[T]) Queued() bool { return w.node.Listed() }

// Leave takes w out of its queue, if any. Its Wait then goes on until Wake, whatever
// becomes of its context.
func (w *Waiter[T]) Leave() { w.node.Remove() }

// Pool recycles waiters, so that blocking does not allocate. Each owner has its
// own, since a channel cannot pass from one synctest bubble to another.
type Pool[T any] struct{ free sync.Pool }

// Join puts a new waiter at the back of q. The caller then calls Wait.
func (p *Pool[T]) Join(q *Queue[T], v T) *Waiter[T] {
	w, ok := p.free.Get().(*Waiter[T])
	if !ok {
		w = &Waiter[T]{result: make(chan error, 2)}
	}
	w.Value, w.nudged = v, false
	q.Push(w)
	return w
}

// Wait unlocks mu and blocks until w is woken or ctx ends. If ctx comes first,
// w leaves its queue and left is called, with mu held.
func (p *Pool[T]) Wait(ctx context.Context, mu *sync.Mutex, w *Waiter[T], left func(T)) (err error) {
	mu.Unlock()
	done := ctx.Done()
	if done == nil {
		err = <-w.result
	} else {
		select {
		case err = <-w.result:
		case <-done:
			gaveUp := ctx.Err()
			mu.Lock()
			if w.Queued() {
				w.Wake(gaveUp)
				left(w.Value)
			}
			mu.Unlock()
			// The owner may have taken w out first, and even granted its request. That result
			// must not be lost, so wait for it. A nudge may be ahead of it in the channel.
			err = <-w.result
			if err == ErrNudged { //nolint:errorlint // never wrapped
				err = <-w.result
			}
		}
	}
	if err == ErrNudged { //nolint:errorlint // never wrapped
		return err
	}
	var zero T
	w.Value = zero
	p.free.Put(w)
	return err
}
