package redislimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxStrikes = 2 // failed round trips in a row that make an outage; one may be a stale connection
	probePause = 25 * time.Millisecond
	probeFor   = 5 * time.Second // after the last call
)

// report counts a round trip for or against its server, once.
func (b *batch) report(err error) {
	l := b.lane
	if b.reported || l.ctx.Err() != nil {
		return
	}
	b.reported = true
	if err == nil {
		l.strikes = 0
		return
	}
	l.reroute()
	if l.strikes++; l.strikes >= maxStrikes && l.outage == nil {
		l.outage = fmt.Errorf("%w (not sent: waiting for Redis to come back)", err)
		l.lastCall, l.lastKey = time.Now(), b.requests[0].keys[0]
		l.wg.Go(l.probe)
	}
}

// probe ends the outage when the server answers, or when nobody calls any more.
// In that case the next call finds out for itself. It runs without the lock.
func (l *lane) probe() {
	for {
		l.mu.Lock()
		key := l.lastKey
		l.mu.Unlock()
		answered := l.ping(key)
		l.mu.Lock()
		if answered {
			l.strikes = 0
		}
		if l.strikes == 0 || time.Since(l.lastCall) > probeFor {
			l.outage = nil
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
// and the script, even if the several round trips that takes outlast the timeout.
func (l *lane) ping(key string) bool {
	ctx, cancel := context.WithTimeout(l.ctx, l.timeout)
	defer cancel()
	l.learnSlots(ctx)
	return heard(l.server.Eval(ctx, l.script.source, []string{key}, "[]").Err())
}

// heard reports whether a call's outcome came from a server. An error such as
// OOM comes at once, so it is no outage.
func heard(err error) bool {
	_, fromRedis := errors.AsType[redis.Error](err)
	return err == nil || fromRedis
}

// connect readies a connection to the server of a key. It allows the timeout for
// each step of a handshake, and no more, whatever the client does.
func (k *link) connect(key string) {
	const handshake = 5
	ctx, cancel := context.WithTimeout(k.ctx, min(k.timeout, time.Hour)*handshake)
	k.wg.Go(func() {
		defer cancel()
		k.learnSlots(ctx)
		node := k.node(key)
		k.mu.Lock()
		l := k.lane(node)
		k.mu.Unlock()
		l.ping(key)
	})
	<-ctx.Done()
}

// reroute has a Cluster client look for a failover, in the background.
func (k *link) reroute() {
	if k.cluster != nil {
		k.cluster.ReloadState(k.ctx)
	}
}
