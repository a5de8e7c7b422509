package httplimit

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/waitq"
)

// turn passes from caller to caller in arrival order. Only the caller who has it
// sleeps on the limit, so a thousand waiters poll a Store no more than one does.
type turn struct {
	taken bool
	queue waitq.Queue[struct{}]
}

// turnLock guards a set of turns. It is held for all their methods.
type turnLock struct {
	sync.Mutex
	lobby waitq.Lobby[struct{}]
}

// take waits for the turn, with the lock released meanwhile.
func (t *turn) take(ctx context.Context, l *turnLock) error {
	if !t.taken {
		t.taken = true
		return nil
	}
	defer l.Lock()
	return l.lobby.Wait(ctx, &l.Mutex, l.lobby.Join(&t.queue, struct{}{}), func(struct{}) {})
}

func (t *turn) pass() {
	if next := t.queue.Front(); next != nil {
		next.Wake(nil)
	} else {
		t.taken = false
	}
}

// sleep returns after d, or sooner if ctx ends or wake is closed.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}
