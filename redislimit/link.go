package redislimit

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
)

// link carries requests to Redis, each at most once, and answers each within
// its timeout. It has a lane for each node, so that one node's outage does not
// become the whole Cluster's.
type link struct {
	client   redis.UniversalClient
	cluster  *redis.ClusterClient // the same client, if it is one
	sharded  bool                 // keys may live on different servers
	timeout  time.Duration
	timedOut error
	script   script

	ctx    context.Context // ends with close
	cancel context.CancelFunc
	work   chan *batch // to a parked sender
	wg     sync.WaitGroup
	mapped atomic.Bool // a call has succeeded, so the client knows the slots

	mu    sync.Mutex // also guards the lanes and their batches
	lanes map[string]*lane
}

func newLink(client redis.UniversalClient, timeout time.Duration) *link {
	k := &link{
		client:   client,
		sharded:  true,
		timeout:  timeout,
		timedOut: fmt.Errorf("redislimit: no answer from Redis within %v: %w", timeout, os.ErrDeadlineExceeded),
		script:   newScript(),
		work:     make(chan *batch),
		lanes:    make(map[string]*lane),
	}
	switch c := client.(type) {
	case *redis.Client:
		// By default go-redis ignores a context's deadline once it has a connection.
		k.client, k.sharded = c.WithTimeout(timeout), false
	case *redis.ClusterClient:
		k.cluster = c
	}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	return k
}

// call sends one request and waits for its reply.
func (k *link) call(ctx context.Context, r *request) error {
	node := k.node(r)
	k.mu.Lock()
	l := k.lane(node)
	l.add(r)
	// A hand-off to a sender costs a lone caller two wake-ups. But a read cannot
	// be interrupted, so only a caller whom nothing can cancel makes the trip itself.
	var own *batch
	if ctx.Done() == nil && !k.sharded && l.quick && len(l.flights) == 0 {
		own = l.next()
	}
	l.dispatch()
	k.mu.Unlock()
	if own != nil {
		own.fly()
	}
	return k.wait(ctx, r)
}

// post queues requests so that they share round trips.
func (k *link) post(rs []*request) {
	nodes := make([]string, len(rs))
	for i, r := range rs {
		nodes[i] = k.node(r)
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
// the error is nil. If ctx ends first, a request that is still unsent stays so.
func (k *link) wait(ctx context.Context, r *request) error {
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

// node names the server that a request is bound for.
func (k *link) node(r *request) string {
	// Until it knows the slots, a Cluster client would block here to fetch them.
	if k.cluster != nil && k.mapped.Load() {
		if node, err := k.cluster.MasterForKey(k.ctx, r.keys[0]); err == nil {
			return node.Options().Addr
		}
	}
	return ""
}

func (k *link) lane(node string) *lane {
	l := k.lanes[node]
	if l == nil {
		l = &lane{link: k}
		k.lanes[node] = l
	}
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
				next.fly()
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
