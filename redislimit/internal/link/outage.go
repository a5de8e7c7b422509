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
	b.reported = true
	if err == nil {
		n.failures = 0
		return
	}
	n.link.reroute()
	n.failures++
	if n.failures >= MaxFailures && n.outage == nil {
		n.outage = fmt.Errorf("%w (not sent: waiting for Redis to come back)", err)
		n.lastCall, n.lastKey = time.Now(), b.requests[0].Keys[0]
		n.link.wg.Go(n.probe)
	}
}

// probe ends the outage when the server answers, or when nobody calls any more.
// In that case the next call finds out for itself. It runs without the lock.
func (n *node) probe() {
	l := n.link
	for {
		l.mu.Lock()
		key := n.lastKey
		l.mu.Unlock()
		ctx, cancel := context.WithTimeout(l.ctx, l.Timeout)
		answered := n.ping(ctx, n.client, key)
		cancel()
		l.mu.Lock()
		if answered {
			n.failures = 0
		}
		if n.failures == 0 || time.Since(n.lastCall) > probeFor {
			n.outage = nil
			l.mu.Unlock()
			return
		}
		l.mu.Unlock()

		select {
		case <-time.After(probePause):
			l.reroute()
		case <-l.ctx.Done():
			return
		}
	}
}

// ping reports whether the server of a key answers. It leaves behind a connection
// and the script, even if the several round trips that takes outlast ctx.
//
// Over TLS, go-redis cannot tell that the server has closed an idle connection, as
// after a restart it has closed them all. So ping uses up as many as the pool holds,
// and no caller's request is lost on them.
func (n *node) ping(ctx context.Context, client redis.UniversalClient, key string) bool {
	n.link.learnSlots(ctx)
	for idle := client.PoolStats().IdleConns; ; idle-- {
		c := &call{IntSliceCmd: redis.NewIntSliceCmd(ctx, "eval", n.link.source, 1, n.link.firstKey(key), "[]")}
		c.SetFirstKeyPos(3)
		if err := client.Process(ctx, c); idle == 0 || !hungUp(err) {
			return heard(err)
		}
	}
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
		n.ping(ctx, n.client, l.route)
	})
	<-ctx.Done()
}

// reroute has a Cluster client look for a failover, in the background.
func (l *Link) reroute() {
	if l.cluster != nil {
		l.cluster.ReloadState(l.ctx)
	}
}
