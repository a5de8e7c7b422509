package httplimit

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/waitq"
)

// turn passes from caller to caller in arrival order. Only a caller who has it
// sleeps on the limit, so a thousand waiters poll a Store no more than one does.
type turn struct {
	holders int
	queue   waitq.Queue[int] // of costs
}

// turnLock guards a set of turns. It is held for all their methods.
type turnLock struct {
	sync.Mutex
	lobby waitq.Lobby[int]
}

// take waits for the turn, with the lock released meanwhile.
func (t *turn) take(ctx context.Context, l *turnLock, cost int) error {
	if t.holders == 0 {
		t.holders++
		return nil
	}
	defer l.Lock()
	return l.lobby.Wait(ctx, &l.Mutex, l.lobby.Join(&t.queue, cost), func(int) {})
}

// pass gives the turn up. From its last holder it goes to the next in line, and to
// as many more as the spare quota covers: one at a time, a line would move no
// faster than round trips to the Store, whatever the rate.
func (t *turn) pass(spare int) (passed bool) {
	if t.holders--; t.holders > 0 {
		return false
	}
	for next := t.queue.Front(); next != nil && (t.holders == 0 || next.Value <= spare); next = t.queue.Front() {
		spare -= next.Value
		t.holders++
		next.Wake(nil)
	}
	return true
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
