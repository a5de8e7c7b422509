package replica

import (
	"context"
	"runtime"
	"time"

	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
)

const (
	// A round is the accounts handled under one hold of the lock, and settled at once.
	round = 4 * link.MaxBatch
	// sweepTurns is the most exchanges that the sweep takes to visit every account.
	// An account is also kept up to date for that many after its last claim.
	sweepTurns = 50
	// haste is how many times more often exchanges are made for a fast limit.
	haste = 10
)

// run is the Replica's goroutine. It sleeps while there is no account.
func (r *Replica) run() {
	defer close(r.done)
	defer r.redis.Close()
	for open := true; open; {
		select {
		case <-r.wake:
			open = r.keepInSync()
		case <-r.stop:
			open = false
		}
	}
	r.exchange()
}

// keepInSync makes exchanges until no account is left, or returns false on Close.
func (r *Replica) keepInSync() bool {
	began, swept := r.now(), r.now()
	// Connecting to a distant server may outlast the timeout, and must not pass for an outage.
	r.redis.Connect()
	for r.awaitExchange(began + r.cfg.SyncEvery) {
		began = r.now()
		if began-swept >= r.cfg.SyncEvery {
			swept = began
			if !r.sweep() {
				return true
			}
		}
		r.exchange()
	}
	return false
}

// rest returns the least time between two exchanges. It gives callers a moment to use
// the Slack just freed, or on a slow link every other exchange would leave empty.
func (r *Replica) rest() time.Duration { return r.cfg.SyncEvery / haste }

// awaitExchange waits until the next exchange is due, or is wanted sooner. It returns false on Close.
func (r *Replica) awaitExchange(due time.Duration) bool {
	return r.sleep(r.rest(), nil) && r.sleep(due-r.now(), r.hurry)
}

// sleep waits for d or for a signal, and returns false on Close.
func (r *Replica) sleep(d time.Duration, early <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-early:
	case <-r.stop:
		return false
	}
	return true
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sweep visits some accounts, to forget them or to have them brought up to date.
// It reports whether any is left.
func (r *Replica) sweep() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	r.pauses.Sweep(now)
	for i := range min(r.all.Len(), max(link.MaxBatch, r.all.Len()/sweepTurns)) {
		if i%round == round-1 { // let callers in
			r.mu.Unlock()
			runtime.Gosched()
			r.mu.Lock()
			now = r.now()
		}
		a := r.all.Pop()
		recent := now-a.asked < sweepTurns*r.cfg.SyncEvery
		inUse := now < a.forecast.last || a.own.Advance(now) > 0
		owes := a.owed > 0 && !r.cutOff(a)
		switch {
		case !a.open:
			continue
		case !recent && !inUse && !owes:
			r.forget(a)
			continue
		case recent || owes && a.forecast.at(now) < a.ceiling:
			r.enqueue(a)
		}
		r.all.Push(a)
	}
	if r.all.Len() == 0 {
		r.accounts, r.queue = make(map[reserve.ID]*account), container.Ring[*account]{} // a map never shrinks
	}
	return r.all.Len() > 0
}

func (r *Replica) enqueue(a *account) {
	if !a.queued {
		a.queued = true
		r.queue.Push(a)
	}
}

// exchange settles the queued accounts, a round at a time. It gives up when a
// whole round fails.
func (r *Replica) exchange() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.exchanging = true
	for left := r.queue.Len(); left > 0; left -= round {
		accounts := r.dequeue(min(left, round))
		if len(accounts) == 0 {
			continue
		}
		settled := r.settle(accounts)
		if settled < len(accounts) {
			r.failed.Add(1)
		}
		if settled == 0 {
			r.failures++
			break
		}
		r.failures = 0
	}
	close(r.exchanged)
	r.exchanging, r.exchanged, r.nextReply = false, make(chan struct{}), r.now()+r.cfg.SyncEvery
}

// dequeue takes n accounts from the queue, and returns those that are still open.
func (r *Replica) dequeue(n int) []*account {
	accounts := make([]*account, 0, n)
	for range n {
		a := r.queue.Pop()
		a.queued = false
		if a.open {
			accounts = append(accounts, a)
		}
	}
	return accounts
}

// settle reports accounts to Redis, and returns how many got through.
func (r *Replica) settle(accounts []*account) (settled int) {
	accounts = r.probeFailing(accounts)
	reports := make([]reserve.Request, len(accounts))
	for i, a := range accounts {
		reports[i] = a.report(r.now())
	}
	replies, errs := r.send(accounts, reports)
	for i, a := range accounts {
		if errs[i] == nil {
			a.enter(&reports[i], &replies[i], r.now())
			settled++
		}
	}
	return settled
}

// probeFailing probes the accounts whose last round trip failed. It returns those that got
// through, and all the others.
func (r *Replica) probeFailing(accounts []*account) (ready []*account) {
	var failing []*account
	var probes []reserve.Request
	for _, a := range accounts {
		if a.failures > 0 {
			failing, probes = append(failing, a), append(probes, a.probe())
		} else {
			ready = append(ready, a)
		}
	}
	_, errs := r.send(failing, probes)
	for i, a := range failing {
		if errs[i] == nil {
			ready = append(ready, a)
		}
	}
	return ready
}

// send makes one request for each account, and queues those that fail for the next exchange.
// It lets go of the lock while it waits for Redis.
func (r *Replica) send(accounts []*account, reqs []reserve.Request) ([]reserve.Reply, []error) {
	r.mu.Unlock()
	replies, errs := r.redis.ReserveAll(context.Background(), reqs)
	r.mu.Lock()
	for i, a := range accounts {
		if errs[i] != nil {
			a.failures++
			r.enqueue(a)
		}
	}
	return replies, errs
}
