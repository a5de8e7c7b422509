package line

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// Peek asks the Store how a newcomer with the given cost would fare, and charges nothing. It unlocks
// the mutex while a Store that blocks is asked.
func (l *Line) Peek(ctx context.Context, cost []int64, reply *reserve.Reply) error {
	req := reserve.Request{Limits: l.config.Limits.List, Calls: []reserve.Call{{Cost: cost, Times: 1}}, Waiter: l.waiter(), Peek: true}
	l.loop.Peek()
	if l.config.Store.Blocks() {
		l.mu.Unlock()
		defer l.mu.Lock()
	}
	return l.config.Store.Reserve(ctx, &req, reply)
}

// Flush gives back the stock of a Line in which nobody waits, and lets the Store hear the news so far,
// unless ctx ends first. It unlocks the mutex while it waits.
func (l *Line) Flush(ctx context.Context) {
	for range 2 { // the request that is out, and the one with the news
		if l.Len() == 0 {
			l.giveBack(len(l.stock))
			l.demand = demand{}
			l.Serve()
		}
		if l.trip.out {
			l.awaitReply(ctx)
		}
	}
}

// KnownWait returns how long the first call of a reply must wait at least. A call in flight may end at
// any moment, so such a count says nothing.
func (ls *Limits) KnownWait(reply *reserve.Reply) time.Duration {
	wait := reply.Paused
	for i, count := range reply.Counts {
		if ls.Roles[i] != InFlight {
			wait = max(wait, count.Wait)
		}
	}
	return wait
}
