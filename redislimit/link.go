package redislimit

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

// The way of a call: claim.go checks its claims, request.go puts them as the script
// takes them, a lane gathers requests into a batch, and script.go makes the round trip.

// link carries requests to Redis, each at most once, and answers each within
// its timeout. It has a lane for each server, so that one's outage does not
// become a whole Cluster's or Ring's.
type link struct {
	client   redis.UniversalClient
	cluster  *redis.ClusterClient // the same client, if it is one
	punctual *redis.Client        // the same client, if it is for one server, but keeping deadlines
	sharded  bool                 // keys may live on different servers
	timeout  time.Duration
	timedOut error
	script   script

	ctx    context.Context // ends with close
	cancel context.CancelFunc
	work   chan *batch // to a parked sender
	wg     sync.WaitGroup
	mapped atomic.Bool // a Cluster client has fetched the slots

	mu    sync.Mutex              // also guards the lanes and their batches
	lanes map[*redis.Client]*lane // under nil: for keys whose server is unknown
}

func newLink(client redis.UniversalClient, timeout time.Duration) *link {
	k := &link{
		client:   client,
		sharded:  true,
		timeout:  timeout,
		timedOut: fmt.Errorf("redislimit: no answer from Redis within %v: %w", timeout, os.ErrDeadlineExceeded),
		script:   newScript(preludeLua + bucketLua + windowLua + logLua + mainLua),
		work:     make(chan *batch),
		lanes:    make(map[*redis.Client]*lane),
	}
	switch c := client.(type) {
	case *redis.Client:
		// By default go-redis ignores a context's deadline once it has a connection.
		// WithTimeout shares the connections, and copies the options.
		k.sharded, k.punctual = false, c.WithTimeout(timeout)
		k.punctual.Options().ContextTimeoutEnabled = true
	case *redis.ClusterClient:
		k.cluster = c
	}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	return k
}

// call sends one request and waits for its reply.
//
// A hand-off to a sender costs two wake-ups, so a lone caller makes the trip
// itself. A read cannot be interrupted, so that takes a server that has been
// answering promptly, and a caller whose deadline is beyond the timeout.
func (k *link) call(ctx context.Context, r *request) error {
	deadline, hasDeadline := ctx.Deadline()
	node := k.node(r.keys[0])
	k.mu.Lock()
	l := k.lane(node)
	l.add(r)
	var own *batch
	if l.quick && len(l.flights) == 0 && !k.sharded && (!hasDeadline || time.Until(deadline) >= k.timeout) {
		own = l.next()
	}
	l.dispatch()
	k.mu.Unlock()
	if own != nil {
		own.fly(k.punctual)
	}
	return k.wait(ctx, r)
}

// post queues requests so that they share round trips.
func (k *link) post(rs []*request) {
	nodes := make([]*redis.Client, len(rs))
	for i, r := range rs {
		nodes[i] = k.node(r.keys[0])
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, r := range rs {
		k.lane(nodes[i]).add(r)
	}
	for _, l := range k.lanes {
		l.dispatch()
	}
}

// callAll sends the requests, waits for them all, and returns an error for each.
func (k *link) callAll(ctx context.Context, rs []*request) []error {
	k.post(rs)
	errs := make([]error, len(rs))
	for i, r := range rs {
		errs[i] = k.wait(ctx, r)
	}
	return errs
}

// wait blocks until a queued request has its reply, which may be read only if
// the error is nil. If ctx ends first, the request is withdrawn.
func (k *link) wait(ctx context.Context, r *request) error {
	b := r.batch
	if b == nil || b.landed.Load() {
		return r.err
	}
	select {
	case <-b.ctx.Done():
	case <-ctx.Done():
	}
	if b.landed.Load() {
		return r.err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.ctx.Err() != nil:
		return sluice.ErrClosed
	case b.landed.Load():
		return r.err
	case b.ctx.Err() != nil:
		return cmp.Or(ctx.Err(), k.timedOut)
	}
	b.withdraw(r)
	return ctx.Err()
}

// node returns the client of the server that holds a key, or nil if that is unknown.
func (k *link) node(key string) (node *redis.Client) {
	switch c := k.client.(type) {
	case *redis.Client:
		node = c
	case *redis.Ring:
		node, _ = c.GetShardClientForKey(key)
	case *redis.ClusterClient:
		if k.mapped.Load() {
			node, _ = c.MasterForKey(k.ctx, key)
		}
	}
	return node
}

// learnSlots has a Cluster client fetch the slots, so that node need not block.
func (k *link) learnSlots(ctx context.Context) {
	if k.cluster != nil && !k.mapped.Load() {
		if _, err := k.cluster.MasterForKey(ctx, ""); err == nil {
			k.mapped.Store(true)
		}
	}
}

// lane returns the lane to a node. The lock is held.
func (k *link) lane(node *redis.Client) *lane {
	l := k.lanes[node]
	if l != nil {
		return l
	}
	// A new server may be one that replaces another.
	maps.DeleteFunc(k.lanes, func(_ *redis.Client, old *lane) bool { return time.Since(old.lastCall) > time.Hour })
	l = &lane{link: k, server: k.client}
	if node != nil {
		l.server = node.WithTimeout(k.timeout)
	}
	k.lanes[node] = l
	return l
}

// send hands a batch to a parked sender, or to a new one. Senders stay, because
// a fresh goroutine would grow its stack again on each trip through go-redis.
func (k *link) send(b *batch) {
	select {
	case k.work <- b:
	default:
		k.wg.Go(func() {
			for next := b; ; {
				next.fly(next.lane.server)
				select {
				case next = <-k.work:
				case <-k.ctx.Done():
					return
				}
			}
		})
	}
}

// close wakes every waiter and joins every goroutine.
func (k *link) close() {
	k.mu.Lock()
	k.cancel() // under the lock, so that no goroutine starts after it
	for _, l := range k.lanes {
		l.dispatch() // drops what is queued
	}
	k.mu.Unlock()
	k.wg.Wait()
}
