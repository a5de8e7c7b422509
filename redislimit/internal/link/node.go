package link

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/container"
)

const (
	// MaxBatch keeps a script from holding the server for more than a millisecond or two.
	// A call counts its requests in a byte.
	MaxBatch = 250 // keys
	// maxFlights is the most round trips to one node at once. A batch waits for the
	// one ahead for at most this fraction of the timeout, so a distant server costs
	// one round trip, not two.
	maxFlights = 16
	// overlap is how many keys, for each round trip under way, make a batch leave at
	// once. The server then has the next batch at hand while callers wake up.
	overlap = 32
)

// node is the queue for one server. Its methods expect the Link's mutex held,
// unless they wait for Redis.
type node struct {
	link *Link
	// client allows the timeout for each read, not for all together, so that a
	// connection whose handshake is slow is still made, for later calls.
	client redis.UniversalClient

	queue   container.Ring[*batch]
	flights []*batch
	prompt  bool // the last round trip took a small part of the timeout

	reached  bool  // the last round trip was answered
	failures int   // round trips in a row
	outage   error // not nil while a prober runs
	lastCall time.Time
	lastKey  string // for the prober: the node for unknown servers must not dwell on a dead one
}

// batch is the requests of one round trip.
type batch struct {
	node     *node
	requests []*Request
	keys     int
	opened   time.Time
	ctx      context.Context // ends when the batch lands or times out, or the Link closes
	cancel   context.CancelFunc
	hurry    *time.Timer // while it waits behind a flight

	overdue  bool // it has waited long enough behind a flight
	sent     bool
	doubtful bool        // it left when the server had yet to answer, or had just failed to
	reported bool        // it has been counted for or against the server
	landed   atomic.Bool // in time; every request has its reply or its error
}

// add queues a request, or gives it an error and no batch.
func (n *node) add(r *Request) {
	for _, b := range n.flights {
		if b.ctx.Err() != nil { // its sender may stay stuck long after the timeout
			b.report(n.link.TimedOut)
		}
	}
	n.lastCall = time.Now()
	switch {
	case n.link.Closed():
		r.err = sluice.ErrClosed
		return
	case n.outage != nil:
		r.err, n.lastKey = n.outage, r.Keys[0]
		return
	}
	var b *batch
	if queued := n.queue.Len(); queued > 0 {
		b = *n.queue.At(queued - 1)
	}
	if b == nil || b.keys >= MaxBatch || b.ctx.Err() != nil {
		b = &batch{node: n, opened: n.lastCall}
		b.ctx, b.cancel = context.WithDeadline(n.link.ctx, b.opened.Add(n.link.Timeout))
		n.queue.Push(b)
	}
	b.requests = append(b.requests, r)
	b.keys += len(r.Keys)
	r.batch = b
}

// dispatch sends every batch that may leave now.
func (n *node) dispatch() {
	for b := n.next(); b != nil; b = n.next() {
		n.link.send(b)
	}
}

// next puts the first batch in flight and returns it, if it may leave now.
func (n *node) next() *batch {
	for n.queue.Len() > 0 {
		b := *n.queue.At(0)
		dead := len(b.requests) == 0 || b.ctx.Err() != nil
		if !dead && !n.mayLeave(b) {
			b.hurryLater()
			return nil
		}
		n.queue.Pop()
		if b.hurry != nil {
			b.hurry.Stop()
		}
		if !dead {
			b.sent, b.doubtful, n.flights = true, !n.reached, append(n.flights, b)
			return b
		}
		b.cancel()
	}
	return nil
}

// mayLeave reports whether a batch should leave now, or gather more requests behind those in flight.
func (n *node) mayLeave(b *batch) bool {
	flights := len(n.flights)
	large := b.keys >= min(flights*overlap, MaxBatch) // as any batch is, if none is in flight
	return flights < maxFlights && (large || b.overdue)
}

// hurryLater bounds how long a small batch waits behind those in flight.
func (b *batch) hurryLater() {
	if l := b.node.link; b.hurry == nil {
		b.hurry = time.AfterFunc(l.Timeout/maxFlights, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			b.overdue = true
			b.node.dispatch()
		})
	}
}

// withdraw removes a request from a batch, unless that has left.
func (b *batch) withdraw(r *Request) {
	if b.sent {
		return
	}
	b.requests = slices.DeleteFunc(b.requests, func(other *Request) bool { return other == r })
	b.keys -= len(r.Keys)
}

// fly makes the round trip. It is called without the lock.
func (b *batch) fly(client redis.UniversalClient) {
	n, l := b.node, b.node.link
	ctx := b.ctx
	if b.doubtful {
		var stop func()
		ctx, stop = n.watchCertificate(ctx)
		defer stop()
	}
	err := l.exchange(ctx, client, b.requests)
	if hungUp(err) && heard(n.ping(ctx, client, b.requests[0].Keys[0])) {
		err = nil // the connection was stale, and the server is well
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	took := time.Since(b.opened)
	if b.ctx.Err() == nil && took < l.Timeout { // a socket's deadline may come just before the context's
		b.landed.Store(true)
	} else {
		err = l.TimedOut
	}
	b.cancel()
	b.report(err)
	n.prompt = err == nil && took <= l.Timeout/maxFlights
	n.flights = slices.DeleteFunc(n.flights, func(other *batch) bool { return other == b })
	n.dispatch()
}
