package httplimit

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// hosts is the Store of a Transport, changed so that it refuses a paused host. A
// KeyLimiter on it then waits out a pause as it does the rate, in arrival order
// and without spending a token.
type hosts struct {
	sluice.Store
	limit sluice.Limit

	mu      sync.Mutex
	busy    map[string]*host // those that are paused or waited for
	sweepAt int              // the size of busy at which to look for ended pauses
	closed  bool
	inUse   atomic.Bool // if false, busy is empty and closed is false; read without mu
}

type host struct {
	limiter     *sluice.KeyLimiter
	waiters     map[context.Context]context.CancelFunc
	pausedUntil time.Time
}

func (h *host) pauseLeft() time.Duration { return max(time.Until(h.pausedUntil), 0) }

func (h *host) idle() bool { return len(h.waiters) == 0 && h.pauseLeft() == 0 }

// wait returns nil when a request may go to the host, and has been charged.
func (hs *hosts) wait(ctx context.Context, key string) error {
	if !hs.inUse.Load() || hs.open(key) {
		// With nobody to overtake, callers need not take turns at a distant Store.
		d, err := hs.Store.Take(ctx, sluice.Claim{Key: key, Limit: hs.limit})
		if err == nil && d.Allowed && (!hs.inUse.Load() || hs.pauseLeft(key) == 0) {
			return nil
		}
	}
	return hs.waitInLine(ctx, key)
}

func (hs *hosts) open(key string) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.inUse.Store(hs.closed || len(hs.busy) > 0)
	return !hs.closed && hs.busy[key] == nil
}

func (hs *hosts) waitInLine(ctx context.Context, key string) error {
	waiter, interrupt := context.WithCancel(ctx)
	defer interrupt()

	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return sluice.ErrClosed
	}
	h := hs.host(key)
	h.waiters[waiter] = interrupt
	hs.mu.Unlock()
	err := h.limiter.Wait(waiter)
	hs.mu.Lock()
	if delete(h.waiters, waiter); h.idle() {
		delete(hs.busy, key)
	}
	if hs.closed {
		return sluice.ErrClosed
	}
	return err
}

// Take looks for a pause before it asks the Store, and again once that has answered.
func (hs *hosts) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	if hs.pauseLeft(c.Key) == 0 {
		if d, err := hs.Store.Take(ctx, c); err != nil || hs.pauseLeft(c.Key) == 0 {
			return d, err
		}
	}
	return sluice.Decision{RetryAfter: hs.pauseLeft(c.Key)}, nil
}

func (hs *hosts) pauseLeft(key string) time.Duration {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return arith.Never
	}
	if h := hs.busy[key]; h != nil {
		return h.pauseLeft()
	}
	return 0
}

// pause keeps requests from the host for d, unless they are kept longer already.
func (hs *hosts) pause(key string, d time.Duration) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	// No timer ends a pause. Those of hosts never visited again go here, each time
	// the map has doubled.
	if len(hs.busy) >= hs.sweepAt {
		maps.DeleteFunc(hs.busy, func(_ string, h *host) bool { return h.idle() })
		hs.sweepAt = 2 * len(hs.busy)
	}
	if h := hs.host(key); d > h.pauseLeft() {
		h.pausedUntil = time.Now().Add(d)
	}
}

func (hs *hosts) host(key string) *host {
	if hs.busy[key] == nil {
		limiter, _ := sluice.ForKey(hs, key, hs.limit) // NewTransport has checked the limit
		hs.busy[key] = &host{limiter: limiter, waiters: map[context.Context]context.CancelFunc{}}
		hs.inUse.Store(true)
	}
	return hs.busy[key]
}

func (hs *hosts) close() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.closed = true
	hs.inUse.Store(true)
	for _, h := range hs.busy {
		for _, interrupt := range h.waiters {
			interrupt()
		}
	}
}
