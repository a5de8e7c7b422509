package redislimit

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/ring"
)

const (
	// maxBatch keeps a script from holding the server for more than a millisecond or two.
	maxBatch = 256 // keys
	// maxFlights is the most round trips that a lane makes at once. A batch waits
	// for the one ahead for at most this fraction of the timeout, so a distant
	// server costs one round trip, not two.
	maxFlights = 16
	// overlap is how many keys, for each flight ahead, are worth leaving at once
	// with. The server then has the next batch at hand while callers wake up.
	overlap = 24
)

// lane is the queue for one server. What gathers during one round trip leaves
// together on the next. During an outage it fails calls at once, and probes.
//
// Its methods expect the link's mutex held, unless they wait for Redis.
type lane struct {
	*link
	// server allows the timeout for each read, not for all together, so that a
	// connection whose handshake is slow is still made, for later calls.
	server redis.UniversalClient

	queue   ring.Ring[*batch]
	flights []*batch
	quick   bool // the last round trip took a small part of the timeout

	strikes  int
	outage   error // not nil while a prober runs
	lastCall time.Time
	lastKey  string // for the prober: a lane to unknown servers must not dwell on a dead one
}

// batch is the requests of one round trip.
type batch struct {
	lane     *lane
	requests []*request
	keys     int
	opened   time.Time
	ctx      context.Context // ends when the batch lands or times out, or the link closes
	cancel   context.CancelFunc
	hurry    *time.Timer // while it waits behind a flight

	overdue, sent, reported bool
	landed                  atomic.Bool // in time; every request has its reply or its error
}

// add queues a request, or gives it an error and no batch.
func (l *lane) add(r *request) {
	for _, b := range l.flights {
		if b.ctx.Err() != nil { // its sender may stay stuck long after the timeout
			b.report(l.timedOut)
		}
	}
	l.lastCall = time.Now()
	switch {
	case l.ctx.Err() != nil:
		r.err = sluice.ErrClosed
		return
	case l.outage != nil:
		r.err, l.lastKey = l.outage, r.keys[0]
		return
	}
	var b *batch
	if n := l.queue.Len(); n > 0 {
		b = *l.queue.At(n - 1)
	}
	if b == nil || b.keys >= maxBatch || b.ctx.Err() != nil {
		b = &batch{lane: l, opened: l.lastCall}
		b.ctx, b.cancel = context.WithDeadline(l.ctx, b.opened.Add(l.timeout))
		l.queue.Push(b)
	}
	b.requests = append(b.requests, r)
	b.keys += len(r.keys)
	r.batch = b
}

// next removes and returns the first batch if it may leave now.
func (l *lane) next() *batch {
	for l.queue.Len() > 0 {
		b := *l.queue.At(0)
		dead := len(b.requests) == 0 || b.ctx.Err() != nil
		flights := len(l.flights)
		ready := flights == 0 || flights < maxFlights && (b.overdue || b.keys >= min(flights*overlap, maxBatch))
		if !dead && !ready {
			b.hurryLater()
			return nil
		}
		l.queue.Pop()
		if b.hurry != nil {
			b.hurry.Stop()
		}
		if !dead {
			b.sent, l.flights = true, append(l.flights, b)
			return b
		}
		b.cancel()
	}
	return nil
}

// dispatch sends every batch that may leave now.
func (l *lane) dispatch() {
	for b := l.next(); b != nil; b = l.next() {
		l.send(b)
	}
}

func (b *batch) hurryLater() {
	if l := b.lane; b.hurry == nil {
		b.hurry = time.AfterFunc(l.timeout/maxFlights, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			b.overdue = true
			l.dispatch()
		})
	}
}

// withdraw removes a request from a batch or, if that has left, has it refunded.
func (b *batch) withdraw(r *request) {
	if b.sent {
		r.abandoned = true
		return
	}
	b.requests = slices.DeleteFunc(b.requests, func(other *request) bool { return other == r })
	b.keys -= len(r.keys)
}

// fly makes the round trip. It is called without the lock.
func (b *batch) fly(client redis.UniversalClient) {
	l := b.lane
	err := l.exchange(b.ctx, client, b.requests)
	took := time.Since(b.opened)

	l.mu.Lock()
	defer l.mu.Unlock()
	if b.ctx.Err() == nil && took < l.timeout { // a socket's deadline may come just before the context's
		b.landed.Store(true)
	} else {
		err = l.timedOut
	}
	b.cancel()
	b.report(err)
	l.quick = err == nil && took <= l.timeout/maxFlights
	l.flights = slices.DeleteFunc(l.flights, func(other *batch) bool { return other == b })
	for _, r := range b.requests {
		if r.abandoned {
			for _, refund := range r.refunds() {
				l.add(refund)
			}
		}
	}
	l.dispatch()
}
