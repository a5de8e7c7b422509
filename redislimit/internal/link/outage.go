package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// MaxFailures is how many failed round trips in a row make an outage.
	MaxFailures = 2
	probePause  = 25 * time.Millisecond
	probeFor    = 5 * time.Second // after the last call
)

// report counts a round trip for or against its server, once.
func (b *batch) report(err error) {
	n := b.node
	if b.reported || n.link.Closed() {
		return
	}
	b.reported, n.reached = true, err == nil
	if err == nil {
		n.failures = 0
		return
	}
	n.link.reroute()
	n.failures++
	if n.failures >= MaxFailures && n.outage == nil {
		n.outage = notSent(err)
		n.lastCall, n.lastKey = time.Now(), b.requests[0].Keys[0]
		n.link.wg.Go(n.probe)
	}
}

func notSent(err error) error {
	return fmt.Errorf("%w (not sent: waiting for Redis to come back)", err)
}

// probe ends the outage when the server answers, or when nobody calls any more.
// In that case the next call finds out for itself. It runs without the lock.
func (n *node) probe() {
	l := n.link
	for !n.probeOnce() {
		select {
		case <-time.After(probePause):
			l.reroute()
		case <-l.ctx.Done():
			return
		}
	}
}

func (n *node) probeOnce() (over bool) {
	l := n.link
	l.mu.Lock()
	key := n.lastKey
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(l.ctx, l.Timeout)
	defer cancel()
	ctx, stop := n.watchCertificate(ctx)
	defer stop()
	err := n.ping(ctx, n.client, key)

	l.mu.Lock()
	defer l.mu.Unlock()
	if heard(err) {
		n.failures = 0
	} else if badCertificate(err) { // the server may be back, with another
		n.outage = notSent(explain(err))
	}
	if n.failures == 0 || time.Since(n.lastCall) > probeFor {
		n.outage = nil
	}
	return n.outage == nil
}

// ping runs the script with no requests on the server of a key. It leaves behind a connection
// and the script, even if the several round trips that takes outlast ctx.
//
// Over TLS, go-redis cannot tell that the server has closed an idle connection, as after a
// restart it has closed them all. So ping uses up as many as the client holds, and no caller's
// request is lost on them. Pipelines have a pool of their own.
func (n *node) ping(ctx context.Context, client redis.UniversalClient, key string) error {
	n.link.learnSlots(ctx)
	drain := func(calls int, idle uint32) error {
		for ; ; idle-- {
			empty := make([]*call, calls)
			for i := range empty {
				empty[i] = newCall(n.link.firstKey(key), nil)
			}
			process(ctx, client, empty, "eval", n.link.source)
			if err := empty[0].Err(); idle == 0 || !hungUp(err) {
				return causeOf(ctx, err)
			}
		}
	}
	pools := client.PoolStats()
	err := drain(1, pools.IdleConns)
	if piped := pools.PipelineStats; heard(err) && piped != nil && piped.IdleConns > 0 {
		return drain(2, piped.IdleConns)
	}
	return err
}

// hungUp reports whether err means that the other end had closed the connection.
func hungUp(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// Connect readies a connection to one server. It allows the timeout for
// each step of a handshake, and no more, whatever the client does.
func (l *Link) Connect() {
	const handshake = 5
	ctx, cancel := context.WithTimeout(l.ctx, min(l.Timeout, time.Hour)*handshake)
	l.wg.Go(func() {
		defer cancel()
		l.learnSlots(ctx)
		server := l.server(l.route)
		l.mu.Lock()
		n := l.node(server)
		l.mu.Unlock()
		_ = n.ping(ctx, n.client, l.route) // the first exchange will tell
	})
	<-ctx.Done()
}

// reroute has a Cluster client look for a failover, in the background.
func (l *Link) reroute() {
	if l.cluster != nil {
		l.cluster.ReloadState(l.ctx)
	}
}
