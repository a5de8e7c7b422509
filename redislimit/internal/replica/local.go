package replica

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Take decides the claims, all or none. If they lack nothing but Slack, it waits for
// an exchange to free some.
func (r *Replica) Take(ctx context.Context, cs []sluice.Claim, out []sluice.Decision) error {
	ds, err := script.Demands(ctx, make([]script.Demand, 0, 4), cs)
	if err != nil {
		return err
	}
	// An exchange frees at least half the Slack, so a whole quota that is claimed at once
	// gets through in this many.
	for waits := max(2/r.cfg.Slack, 20); ; waits-- {
		exchanged, err := r.try(ctx, cs, ds, out, waits > 0)
		if exchanged == nil {
			return err
		}
		select {
		case <-exchanged:
		case <-time.After(r.rest() + r.link.Timeout):
			waits = 0
		case <-r.stop:
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// try asks the accounts and, if they agree, the Replica's own counts. It either
// decides, or returns a channel that is closed when it is worth trying again.
func (r *Replica) try(ctx context.Context, cs []sluice.Claim, ds []script.Demand, out []sluice.Decision, mayWait bool) (<-chan struct{}, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, sluice.ErrClosed
	} else if len(ds) == 0 {
		return nil, nil
	}

	now, worst := r.now(), fits
	accounts, local := make([]*account, 0, 4), make([]sluice.Claim, 0, 4)
	for i := range ds {
		d, c := &ds[i], cs[i]
		a := r.accounts[d.ID]
		worst = max(worst, r.consult(a, d, now, &out[i]))
		c.Key, c.Limit = d.ID.Key, r.ownLimit(a, d)
		accounts, local = append(accounts, a), append(local, c)
	}
	switch {
	case worst == waitsForSlack && mayWait:
		signal(r.hurry)
		return r.exchanged, nil
	case worst != fits:
		r.stats.Refused++
		return nil, nil
	case len(r.accounts) >= maxAccounts && slices.Contains(accounts, nil):
		r.stats.Refused++
		return nil, fmt.Errorf("%w: the replica holds %d counts", sluice.ErrFull, maxAccounts)
	}

	var err error
	own := make([]sluice.Decision, 1)
	if len(local) == 1 && booking.TabOf(ctx) == nil {
		own[0], err = r.own.Take(ctx, &local[0])
	} else {
		own, err = r.own.TakeAll(ctx, local)
	}
	if err != nil {
		return nil, err
	}
	for i, mine := range own {
		if d := &ds[i]; mine.Allowed {
			out[i].Remaining -= int(d.Cost)
			if d.Last {
				r.admit(accounts[i], d, local[i].Limit, mine, now)
			}
		}
		out[i] = stricter(mine, out[i])
	}
	if out[0].Allowed {
		r.stats.Admitted++
	} else {
		r.stats.Refused++
	}
	return nil, nil
}

// Peek returns what Take would decide, and opens no account.
func (r *Replica) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	ds, err := script.Demands(ctx, make([]script.Demand, 0, 1), []sluice.Claim{c})
	if err != nil {
		return sluice.Decision{}, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return sluice.Decision{}, sluice.ErrClosed
	}
	var shared sluice.Decision
	a := r.accounts[ds[0].ID]
	v := r.consult(a, &ds[0], r.now(), &shared)
	c.Key, c.Limit = ds[0].ID.Key, r.ownLimit(a, &ds[0])
	own, err := r.own.Peek(ctx, &c)
	if v == refused {
		own.Allowed, own.RetryAfter = false, max(own.RetryAfter, shared.RetryAfter)
	}
	return stricter(own, shared), err
}

// Reset forgets a count here and in Redis.
func (r *Replica) Reset(ctx context.Context, c sluice.Claim) error {
	id, err := script.Count(ctx, c)
	if err != nil {
		return err
	}
	// An exchange under way could charge the count again after it has been deleted.
	if underWay := r.forget(id); underWay != nil {
		select {
		case <-underWay:
		case <-ctx.Done():
		}
	}
	return r.link.Call(ctx, script.Reset(r.cfg.Prefix, id))
}

// forget drops a count. If an exchange may be carrying it, it returns r.exchanged.
func (r *Replica) forget(id script.CountID) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.accounts[id]
	if a == nil {
		return nil
	}
	a.gone = true
	delete(r.accounts, id)
	_ = r.own.Reset(context.Background(), a.claim(0)) // it fails only once closed
	if !r.exchanging {
		return nil
	}
	return r.exchanged
}

// stricter returns the own count's decision, with the account's figures where they
// leave less.
func stricter(own, shared sluice.Decision) sluice.Decision {
	own.Remaining = max(min(own.Remaining, shared.Remaining), 0)
	own.ResetAfter = max(own.ResetAfter, shared.ResetAfter)
	return own
}

// A verdict is what an account says of a demand, from best to worst.
type verdict int

const (
	fits verdict = iota
	waitsForSlack
	refused
)

// consult judges a demand by its account, which may be nil, before anything is charged.
func (r *Replica) consult(a *account, d *script.Demand, now time.Duration, out *sluice.Decision) verdict {
	switch {
	case d.Paused():
		*out = d.Pause()
		return refused
	case a == nil:
		*out = sluice.Decision{Remaining: d.Limit.Quota()}
		return fits
	}
	r.ask(a, d, now)
	var free int64
	var due time.Duration
	var outOfSlack bool
	if r.cutOff(a) {
		free, due = a.judgeAlone(d, r.cfg.Replicas, now)
	} else {
		free, due, outOfSlack = a.judge(d, r.cfg.Slack, now)
	}
	*out = sluice.Decision{Remaining: int(max(free, 0)), ResetAfter: max(max(due, a.forecast.end(), a.ownEnd)-now, 0)}
	v := fits
	if due > now {
		v = refused
	}
	if outOfSlack {
		v = max(v, waitsForSlack)
		// No claim waits for an exchange that is far off, or likely to fail.
		if r.rest() > r.link.Timeout || r.failures > 0 || a.failures > 0 {
			v = refused
		}
		// An exchange that is overdue is expected a little later, again and again.
		due = max(due, max(r.nextReply, now+r.cfg.SyncEvery/100)+time.Millisecond)
	}
	out.RetryAfter = max(due-now, 0)
	return v
}

// ownLimit returns the limit that the Replica's own count keeps to.
func (r *Replica) ownLimit(a *account, d *script.Demand) sluice.Limit {
	if r.cutOff(a) && !d.Paused() {
		return share(d.Limit, r.cfg.Replicas, d.Cost)
	}
	return d.Limit
}

// admit enters a demand in its account, which may be nil so far. The Replica's own
// count has admitted it under ownLimit.
func (r *Replica) admit(a *account, d *script.Demand, ownLimit sluice.Limit, own sluice.Decision, now time.Duration) {
	if a == nil {
		a = r.open(d, now)
	}
	a.total, a.limit = a.total+d.Cost, d.Limit
	a.own, a.ownEnd = int64(ownLimit.Quota()-own.Remaining), arith.Add(now, own.ResetAfter)
	if r.cutOff(a) {
		a.alone = true
	} else {
		r.hasten(a, d.Limit, now)
	}
}

// ask notes interest in an account, so that the next exchange includes it.
func (r *Replica) ask(a *account, d *script.Demand, now time.Duration) {
	if _, ceiling := leeway(d.Limit, r.cfg.Slack); !a.queued || ceiling > a.ceiling {
		a.ceiling = ceiling
	}
	a.asked = now
	r.enqueue(a)
}

func (r *Replica) open(d *script.Demand, now time.Duration) *account {
	if r.all.Len() == 0 {
		r.nextReply, r.soonest = now+r.cfg.SyncEvery, now+r.rest()
		signal(r.wake)
	}
	r.serial++
	a := &account{id: d.ID, serial: r.serial, limit: d.Limit}
	a.id.Key = strings.Clone(a.id.Key) // it may be part of something large
	r.accounts[a.id] = a
	r.all.Push(a)
	r.ask(a, d, now)
	return a
}

// hasten brings the next exchange forward if an account is using up the Slack of
// a limit so fast that waiting for SyncEvery would cost it part of its rate.
func (r *Replica) hasten(a *account, l sluice.Limit, now time.Duration) {
	if lim := booking.LimitOf(l); len(r.hurry) > 0 || lim.Refill(lim.Quota()) >= 2*haste*r.cfg.SyncEvery {
		return
	}
	if credit, _ := leeway(l, r.cfg.Slack); a.owed() > credit/(2*haste) {
		r.nextReply = min(r.nextReply, max(r.soonest, now))
		signal(r.hurry)
	}
}

// cutOff reports whether Redis is out of reach for an account, which may be nil.
func (r *Replica) cutOff(a *account) bool {
	return r.failures >= link.MaxFailures || a != nil && a.failures >= link.MaxFailures
}
