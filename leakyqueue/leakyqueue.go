// Package leakyqueue is a leaky bucket made of a FIFO channel that is drained at
// a fixed rate. Items go in as they come and leave evenly spaced.
//
// Use it where what follows cannot take a burst, and a delay is better than a
// refusal. To run the items on several workers, use package pool instead.
package leakyqueue

import (
	"cmp"
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/feed"
)

const maxBytes = 1 << 30

// Config describes a [Queue].
type Config struct {
	// Rate is how fast items leave. Required; at most 10,000,000/s.
	Rate sluice.Rate
	// Capacity is exactly how many items the queue holds, from 1 to 1<<24. While a
	// consumer is ready, no item waits longer than Capacity/Rate. Room for them is
	// allocated at once, and may not pass 1 GiB.
	Capacity int
}

// Queue delivers items on [Queue.Out] in the order accepted: the first at once,
// then one in each interval. Time spent empty, or waiting for a slow consumer,
// earns no burst. Above 1,000/s items leave a millisecond's worth at a time.
//
// Each accepted item is either received from Out or returned by [Queue.Close].
// A Queue is safe for concurrent use.
type Queue[T any] struct {
	feeder *feed.Sender[T]
	items  chan item[T] // all but the head

	// These belong to the feeder, the goroutine that runs leak. Others use them inside feeder.Do.
	head      item[T] // the next to leave
	hasHead   bool
	drained   bool // every item was delivered after pushes had stopped
	abandoned int  // how many items Close returned

	pushing sync.RWMutex // read-held by senders on items, which must not be closed under them
	seal    sync.Once
	sealed  chan struct{} // closed once no more pushes are accepted

	refused atomic.Uint64
	waited  atomic.Int64
}

type item[T any] struct {
	value   T
	arrived time.Duration
}

// New returns a running Queue, which the caller must Drain or Close.
func New[T any](cfg Config) (*Queue[T], error) {
	most := min(check.MaxCapacity, maxBytes/max(int(reflect.TypeFor[T]().Size()), 1))
	if err := cmp.Or(check.Rate("Rate", cfg.Rate), check.Range("Capacity", cfg.Capacity, 1, most)); err != nil {
		return nil, err
	}
	q := &Queue[T]{
		feeder: feed.NewSender[T](feed.Config{Rate: cfg.Rate, Burst: 1, Tokens: 1}),
		items:  make(chan item[T], cfg.Capacity-1),
		sealed: make(chan struct{}),
	}
	q.feeder.Start(q.leak)
	return q, nil
}

// leak is the feeder: it takes each item in turn as the head, and sends it when it is due.
func (q *Queue[T]) leak() {
	defer close(q.feeder.C())
	for !q.feeder.Stopped() && !q.drained {
		switch {
		case !q.hasHead:
			next, got, open := feed.Await(q.feeder, q.items)
			if got { // otherwise leave the head alone: TryPush may have filled it meanwhile
				q.head, q.hasHead = next, true
			}
			q.drained = !open
		case q.feeder.Send(q.head.value):
			q.countWait(q.head, q.feeder.Woke())
			q.head, q.hasHead = item[T]{}, false
		}
	}
}

// countWait counts an item's wait, which ended at the given time.
func (q *Queue[T]) countWait(it item[T], at time.Duration) {
	q.waited.Add(int64(max(at-it.arrived, 0)))
}

// Out returns the channel on which items leave. It is closed when the queue ends.
func (q *Queue[T]) Out() <-chan T { return q.feeder.C() }

// Push adds v, blocking while the queue is full. It fails with ctx's error, or
// with [sluice.ErrClosed] once Drain or Close has been called.
func (q *Queue[T]) Push(ctx context.Context, v T) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	q.pushing.RLock()
	defer q.pushing.RUnlock()
	if q.isSealed() {
		return sluice.ErrClosed
	}
	it := item[T]{v, q.feeder.Now()}
	if q.tryAdd(it) {
		return nil
	}
	err := sluice.ErrClosed
	select {
	case q.items <- it:
		return nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-q.sealed:
	}
	q.countWait(it, q.feeder.Now())
	return err
}

// TryPush adds v, or fails with [sluice.ErrFull]: the bucket overflows.
func (q *Queue[T]) TryPush(v T) error {
	q.pushing.RLock()
	defer q.pushing.RUnlock()
	if q.isSealed() {
		return sluice.ErrClosed
	}
	it, asleep := item[T]{v, q.feeder.Now()}, q.feeder.Asleep()
	ok := q.tryAdd(it)
	if !ok && !asleep {
		// The channel is full, but the queue may not be: the head may have left, and the feeder
		// not yet have taken the next. Only a feeder that is asleep is sure to hold a head.
		q.feeder.Do(func() { ok = q.refillAndAdd(it) })
	}
	if !ok {
		q.refused.Add(1)
		return sluice.ErrFull
	}
	return nil
}

// refillAndAdd is tryAdd, having first filled the head's place if it is empty. It runs inside feeder.Do.
func (q *Queue[T]) refillAndAdd(it item[T]) bool {
	if !q.hasHead {
		q.hasHead = true
		select {
		case q.head = <-q.items:
		default: // the queue is empty
			q.head = it
			return true
		}
	}
	return q.tryAdd(it)
}

func (q *Queue[T]) tryAdd(it item[T]) bool {
	select {
	case q.items <- it:
		return true
	default:
		return false
	}
}

func (q *Queue[T]) isSealed() bool {
	select {
	case <-q.sealed:
		return true
	default:
		return false
	}
}

// Len returns the number of items in the queue.
func (q *Queue[T]) Len() int { return q.Stats().Waiting }

// SetRate changes the rate, also for the items already queued. A rate of 0, such
// as sluice.PerSecond(0), pauses the queue until the rate is raised.
func (q *Queue[T]) SetRate(r sluice.Rate) error { return q.feeder.SetRate(r) }

// Stats reports items accepted as Admitted, overflows as Refused, items received
// from Out as Completed, and [Queue.Len] as Waiting. Waited adds up the time from
// each push until its item left the queue, or until Push gave up.
func (q *Queue[T]) Stats() sluice.Stats {
	s := sluice.Stats{Refused: q.refused.Load()}
	q.feeder.Do(func() {
		s.Waiting, s.Waited = len(q.items), arith.Total(q.waited.Load())
		if q.hasHead {
			s.Waiting++
		}
		s.Completed = uint64(q.feeder.Given())
		s.Admitted = s.Completed + uint64(s.Waiting+q.abandoned)
	})
	return s
}

// Drain accepts nothing new and waits until a consumer has received every item.
// If ctx ends first it returns ctx's error, and the queue goes on until it is
// empty or closed. If Close comes first it returns [sluice.ErrClosed].
func (q *Queue[T]) Drain(ctx context.Context) error {
	q.stopPushes()
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-q.feeder.Done():
	}
	if !q.drained {
		return sluice.ErrClosed
	}
	return nil
}

// Close stops the queue now and returns the items still in it, in order. Later
// calls return nil.
func (q *Queue[T]) Close() (left []T) {
	q.feeder.Stop()
	q.stopPushes()
	q.feeder.Do(func() {
		now := q.feeder.Now()
		abandon := func(it item[T]) {
			q.countWait(it, now)
			left = append(left, it.value)
		}
		if q.hasHead {
			abandon(q.head)
			q.head, q.hasHead = item[T]{}, false
		}
		for it := range q.items {
			abandon(it)
		}
		q.abandoned += len(left)
	})
	return left
}

func (q *Queue[T]) stopPushes() {
	q.seal.Do(func() {
		close(q.sealed) // blocked pushers leave, so the lock comes promptly
		q.pushing.Lock()
		defer q.pushing.Unlock()
		close(q.items)
	})
}
