package httplimit

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
)

// hosts paces and pauses the hosts of a Transport. Their counts are in the Store.
type hosts struct {
	store sluice.Store
	limit sluice.Limit

	mu      turnLock
	busy    map[string]*host // those that are paused or waited for
	sweepAt int              // the size of busy at which to look for ended pauses
	closed  bool
	inUse   atomic.Bool // if false, busy is empty and closed is false; read without mu
}

type host struct {
	turn
	pausedUntil time.Time
	interrupt   context.CancelFunc // of the caller who has the turn
}

func (h *host) idle() bool { return h.holders == 0 && !time.Now().Before(h.pausedUntil) }

// wait returns nil when a request may go to the host, and has been charged.
func (hs *hosts) wait(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if hs.open(key) {
		// With nobody to overtake, callers need not take turns at a distant Store.
		if d, err := hs.store.Take(ctx, sluice.Claim{Key: key, Limit: hs.limit}); err == nil && d.Allowed {
			return nil
		}
	}
	return hs.waitInLine(ctx, key)
}

func (hs *hosts) open(key string) bool {
	if !hs.inUse.Load() {
		return true
	}
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.inUse.Store(hs.closed || len(hs.busy) > 0)
	return !hs.closed && hs.busy[key] == nil
}

func (hs *hosts) waitInLine(ctx context.Context, key string) error {
	limiter, err := sluice.ForKey(hs.store, key, hs.limit)
	if err != nil {
		return err
	}
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()

	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.closed {
		return sluice.ErrClosed
	}
	h := hs.host(key)
	if err := h.take(ctx, &hs.mu, 1); err != nil {
		return err
	}
	defer func() {
		if h.pass(0); h.idle() {
			delete(hs.busy, key)
		}
	}()
	h.interrupt = interrupt

	// The token comes last: one granted as a pause began is not kept for its end,
	// where it would go out together with the next.
	for granted := false; ; {
		pause := time.Until(h.pausedUntil)
		switch {
		case hs.closed:
			return sluice.ErrClosed
		case err != nil:
			if ctx.Err() == nil { // the Store has failed for long; the rest need not each find out
				h.queue.WakeAll(err)
			}
			return err
		case granted && pause <= 0:
			return nil
		}
		hs.mu.Unlock()
		if granted = pause <= 0; granted {
			err = limiter.Wait(ctx)
		} else {
			err = sleep(ctx, pause, nil)
		}
		hs.mu.Lock()
	}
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
	if h, until := hs.host(key), time.Now().Add(d); until.After(h.pausedUntil) {
		h.pausedUntil = until
	}
}

func (hs *hosts) host(key string) *host {
	if hs.busy[key] == nil {
		hs.busy[key] = new(host)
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
		h.queue.WakeAll(sluice.ErrClosed)
		if h.interrupt != nil {
			h.interrupt()
		}
	}
}
