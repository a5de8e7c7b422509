package replica

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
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
	defer r.own.Close()
	defer r.link.Close()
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
	r.link.Connect(r.cfg.Prefix)
	rest := r.rest()
	for r.sleep(rest, nil) && r.sleep(began+r.cfg.SyncEvery-r.now(), r.hurry) {
		began = r.now()
		if began-swept >= r.cfg.SyncEvery {
			swept = began
			if !r.sweep() {
				return true
			}
		}
		r.exchange()
		r.mu.Lock()
		now := r.now()
		r.soonest = now + rest + (now - began)
		r.nextReply = max(now+r.cfg.SyncEvery, r.soonest)
		if len(r.hurry) > 0 {
			r.nextReply = r.soonest
		}
		r.mu.Unlock()
	}
	return false
}

// rest returns the least time between two exchanges. It gives callers a moment to use
// the Slack just freed, or on a slow link every other exchange would leave empty.
func (r *Replica) rest() time.Duration { return r.cfg.SyncEvery / haste }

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
	for i := range min(r.all.Len(), max(link.MaxBatch, r.all.Len()/sweepTurns)) {
		if i%round == round-1 { // let callers in
			r.mu.Unlock()
			runtime.Gosched()
			r.mu.Lock()
		}
		a := r.all.Pop()
		switch recent := now-a.asked < sweepTurns*r.cfg.SyncEvery; {
		case a.gone:
			continue
		case !recent && now >= max(a.forecast.end(), a.ownEnd) && (a.owed() == 0 || r.cutOff(a)):
			a.gone = true
			delete(r.accounts, a.id)
			continue
		case recent || a.owed() > 0 && a.forecast.at(now) < a.ceiling:
			r.enqueue(a)
		}
		r.all.Push(a)
	}
	if r.all.Len() == 0 {
		r.accounts, r.queue = make(map[script.CountID]*account), container.Ring[*account]{} // a map never shrinks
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
	left := r.queue.Len()
	r.exchanging = true
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		close(r.exchanged)
		r.exchanging, r.exchanged = false, make(chan struct{})
	}()
	for ; left > 0; left -= round {
		accounts, requests := r.bills(min(left, round))
		if len(requests) > 0 && !r.enter(accounts, requests, r.link.CallAll(context.Background(), requests)) {
			return
		}
	}
}

// bills takes n accounts from the queue, and makes the requests that settle them.
func (r *Replica) bills(n int) ([]*account, []*link.Request) {
	accounts, copies := make([]*account, 0, n), make([]account, 0, n)
	r.mu.Lock()
	for range n {
		if a := r.queue.Pop(); !a.gone {
			a.queued = false
			accounts, copies = append(accounts, a), append(copies, *a)
		}
	}
	r.mu.Unlock()

	now, requests := r.now(), make([]*link.Request, len(copies))
	for i := range copies {
		a := &copies[i]
		key := a.id.Name(r.cfg.Prefix)
		receipt := key + ":" + r.name + strconv.FormatUint(a.serial, 36)
		requests[i] = script.Settle(key, receipt, script.TermsOf(a.limit), a.ceiling, a.total, a.settled(now))
	}
	return accounts, requests
}

// enter records the replies to a round, and reports whether there was any.
func (r *Replica) enter(accounts []*account, requests []*link.Request, errs []error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	for i, a := range accounts {
		if errs[i] != nil {
			a.failures++
			r.enqueue(a)
			continue
		}
		reply := requests[i].Reply
		a.paid, a.forecast = reply[0], newForecast(now, reply[1], reply[2:])
		if !a.alone && !a.gone && !a.id.Named() {
			r.followReset(a, now)
		}
		a.failures, a.alone = 0, false
		if a.paid > script.MaxCount { // start a new receipt before the totals outgrow Lua's numbers
			r.serial++
			a.serial, a.total, a.paid = r.serial, a.owed(), 0
		}
	}
	if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		r.stats.Failed++
	}
	if !slices.Contains(errs, nil) {
		r.failures++
		return false
	}
	r.failures = 0
	return true
}

// followReset lowers the Replica's own count if it holds more than Redis has and is
// owed. That can only be because the count was Reset elsewhere, or Redis lost it.
func (r *Replica) followReset(a *account, now time.Duration) {
	ctx, known := context.Background(), a.forecast.used+a.owed()
	if a.own <= known || now >= a.ownEnd {
		return
	}
	own, err := r.own.Peek(ctx, new(a.claim(1)))
	a.own = int64(a.limit.Quota() - own.Remaining)
	if err != nil || a.own <= known {
		return
	}
	// These cannot fail: the claim is valid, and the count has just made room.
	_ = r.own.Reset(ctx, a.claim(1))
	a.own, a.ownEnd = known, now
	if known > 0 {
		own, _ = r.own.Take(ctx, new(a.claim(known)))
		a.ownEnd = arith.Add(now, own.ResetAfter)
	}
}
