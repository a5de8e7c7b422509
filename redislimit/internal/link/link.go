// Package link carries requests to one Lua script in Redis, and answers each within
// a timeout. It knows nothing of limits.
//
// Requests that gather during one round trip leave together on the next, as a
// batch (node.go). A batch becomes one call of the script, or on a Cluster one for
// each key (exchange.go, call.go). A server that stops answering is not waited
// for again until it is back (outage.go). One that turns the client away says so (denied.go).
package link

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
)

// Link has a queue for each server, so that one's outage does not become a whole
// Cluster's or Ring's. Its own goroutines make the round trips, since a read in
// go-redis cannot be interrupted and a caller must be free to leave.
type Link struct {
	Timeout  time.Duration
	TimedOut error // what a call gets after Timeout

	client       redis.UniversalClient
	cluster      *redis.ClusterClient // the same client, if it is one
	punctual     *redis.Client        // the same client, if it is a plain one, but keeping deadlines
	source, hash string               // of the script
	route        string               // the first key of every script, unless apart
	apart        atomic.Bool
	mapped       atomic.Bool // a Cluster client has fetched the slots

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	work   chan *batch // to a parked sender
	wg     sync.WaitGroup

	mu    sync.Mutex              // also guards the nodes and their batches
	nodes map[*redis.Client]*node // under nil: for keys whose server is unknown
}

// New returns a Link to the script with the given source. It does not connect.
//
// Route is a key that holds nothing. A proxy such as Envoy's sends a script to the shard of its
// first key, whatever the others are. If that were a count, each shard would keep its own copy of
// the counts that shared a batch with it. So route comes first in every script that may hold several.
func New(client redis.UniversalClient, source, route string, timeout time.Duration) *Link {
	l := &Link{
		Timeout:  timeout,
		TimedOut: fmt.Errorf("redislimit: no answer from Redis within %v: %w", timeout, os.ErrDeadlineExceeded),
		client:   client,
		source:   source,
		route:    route,
		hash:     redis.NewScript(source).Hash(),
		work:     make(chan *batch),
		nodes:    make(map[*redis.Client]*node),
	}
	if c, plain := client.(*redis.Client); plain {
		// By default go-redis ignores a context's deadline once it has a connection.
		// WithTimeout shares the connections, and copies the options.
		l.punctual = c.WithTimeout(timeout)
		l.punctual.Options().ContextTimeoutEnabled = true
	}
	l.apart.Store(l.punctual == nil)
	l.cluster, _ = client.(*redis.ClusterClient)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Apart reports whether keys with different hash tags must not share a request.
// For a plain client that is false until a request has met [ErrApart].
func (l *Link) Apart() bool { return l.apart.Load() }

// Call sends a request, at most once. Its Reply may be read if the error is nil.
// If ctx ends first, the request is withdrawn, unless it has left.
func (l *Link) Call(ctx context.Context, r *Request) error {
	server := l.server(r.Keys[0])
	l.mu.Lock()
	n := l.node(server)
	n.add(r)
	own := n.takeForCaller(ctx)
	n.dispatch()
	l.mu.Unlock()
	if own != nil {
		defer l.wg.Done()
		own.fly(l.punctual)
	}
	return l.wait(ctx, r)
}

// takeForCaller returns a batch whose round trip the caller is to make itself, or nil. The caller
// is then in the Link's WaitGroup.
//
// A hand-off to a sender costs two wake-ups, which on loopback add half to a lone call. But a caller
// cannot leave during its own trip. So it must be one that can never be cancelled, and the server
// must have been answering promptly.
func (n *node) takeForCaller(ctx context.Context) *batch {
	mayBlock := ctx.Done() == nil && n.link.punctual != nil
	if !mayBlock || !n.prompt || len(n.flights) > 0 {
		return nil
	}
	b := n.next()
	if b != nil {
		n.link.wg.Add(1)
	}
	return b
}

// CallAll is Call for requests that share round trips. It returns an error for each.
func (l *Link) CallAll(ctx context.Context, rs []*Request) []error {
	servers, errs := make([]*redis.Client, len(rs)), make([]error, len(rs))
	for i, r := range rs {
		servers[i] = l.server(r.Keys[0])
	}
	l.mu.Lock()
	for i, r := range rs {
		l.node(servers[i]).add(r)
	}
	for _, n := range l.nodes {
		n.dispatch()
	}
	l.mu.Unlock()
	for i, r := range rs {
		errs[i] = l.wait(ctx, r)
	}
	return errs
}

// wait blocks until a queued request has its outcome, or ctx ends.
func (l *Link) wait(ctx context.Context, r *Request) error {
	b := r.batch
	if b == nil {
		return r.err
	}
	select {
	case <-b.ctx.Done():
	case <-ctx.Done():
	}
	if b.landed.Load() {
		return r.err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case b.landed.Load():
		return r.err
	case l.Closed():
		return sluice.ErrClosed
	}
	b.withdraw(r)
	return cmp.Or(ctx.Err(), l.TimedOut)
}

// server returns the client of the server that holds a key, or nil if that is unknown.
func (l *Link) server(key string) (server *redis.Client) {
	switch c := l.client.(type) {
	case *redis.Client:
		server = c
	case *redis.Ring:
		server, _ = c.GetShardClientForKey(key)
	case *redis.ClusterClient:
		if l.mapped.Load() {
			server, _ = c.MasterForKey(l.ctx, key)
		}
	}
	return server
}

// learnSlots has a Cluster client fetch the slots, so that server need not block.
func (l *Link) learnSlots(ctx context.Context) {
	if l.cluster != nil && !l.mapped.Load() {
		if _, err := l.cluster.MasterForKey(ctx, ""); err == nil {
			l.mapped.Store(true)
		}
	}
}

// node returns the queue for a server. The lock is held.
func (l *Link) node(server *redis.Client) *node {
	n := l.nodes[server]
	if n != nil {
		return n
	}
	// A new server may be one that replaces another.
	maps.DeleteFunc(l.nodes, func(_ *redis.Client, old *node) bool { return time.Since(old.lastCall) > time.Hour })
	n = &node{link: l, client: l.client}
	if server != nil {
		n.client = server.WithTimeout(l.Timeout)
	}
	l.nodes[server] = n
	return n
}

// send hands a batch to a parked sender, or to a new one. Senders stay, because
// a fresh goroutine would grow its stack again on each trip through go-redis.
func (l *Link) send(b *batch) {
	select {
	case l.work <- b:
	default:
		l.wg.Go(func() {
			for next := b; next != nil; next = <-l.work {
				next.fly(next.node.client)
			}
		})
	}
}

// Closed reports whether Close has been called.
func (l *Link) Closed() bool { return l.ctx.Err() != nil }

// Close wakes every caller and joins every goroutine.
func (l *Link) Close() {
	l.mu.Lock()
	if !l.Closed() {
		l.cancel() // under the lock, so that no batch leaves after it
		for _, n := range l.nodes {
			n.dispatch() // drops what is queued
		}
		close(l.work)
	}
	l.mu.Unlock()
	l.wg.Wait()
}
