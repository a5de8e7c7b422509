package replica

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Take asks the accounts, and if they agree, the Replica's own counts.
func (r *Replica) Take(ctx context.Context, cs []sluice.Claim, out []sluice.Decision) error {
	ds, err := script.Demands(ctx, make([]script.Demand, 0, 4), cs)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return sluice.ErrClosed
	}
	if len(ds) == 0 {
		return nil
	}

	now, fits := r.now(), true
	accounts, local := make([]*account, 0, 4), make([]sluice.Claim, 0, 4)
	for i := range ds {
		d, c := &ds[i], cs[i]
		a := r.accounts[d.ID]
		switch {
		case d.Paused():
			out[i] = d.Pause()
		case a == nil:
			out[i].Remaining = d.Limit.Quota()
		default:
			out[i] = r.consult(a, d, now)
		}
		if r.cutOff(a) {
			c.Limit = share(c.Limit, r.cfg.Replicas, d.Cost)
		}
		fits = fits && out[i].RetryAfter == 0
		accounts, local = append(accounts, a), append(local, c)
	}
	if !fits {
		r.stats.Refused++
		return nil
	}
	if len(r.accounts) >= maxAccounts && slices.Contains(accounts, nil) {
		r.stats.Refused++
		return fmt.Errorf("%w: the replica holds %d counts", sluice.ErrFull, maxAccounts)
	}

	own := make([]sluice.Decision, 1)
	if len(local) == 1 {
		own[0], err = r.own.Take(ctx, local[0])
	} else {
		own, err = r.own.TakeAll(ctx, local)
	}
	if err != nil {
		return err
	}
	for i, mine := range own {
		d, left := &ds[i], int64(out[i].Remaining)
		if mine.Allowed {
			left -= d.Cost
			if d.Last {
				r.admit(accounts[i], d, local[i].Limit, mine, now)
			}
		}
		mine.Remaining = min(mine.Remaining, int(max(left, 0)))
		mine.ResetAfter = max(mine.ResetAfter, out[i].ResetAfter)
		out[i] = mine
	}
	if out[0].Allowed {
		r.stats.Admitted++
	} else {
		r.stats.Refused++
	}
	return nil
}

// consult returns what an account says of a demand, before anything is charged.
func (r *Replica) consult(a *account, d *script.Demand, now time.Duration) sluice.Decision {
	r.ask(a, d, now)
	var free int64
	var fits time.Duration
	if r.cutOff(a) {
		free, fits = a.judgeAlone(d, r.cfg.Replicas, now)
	} else {
		// An exchange that is overdue is expected a little later, again and again.
		free, fits = a.judge(d, r.cfg.Slack, now, max(r.nextReply, now+r.cfg.SyncEvery/100)+time.Millisecond)
	}
	return sluice.Decision{
		Remaining:  int(max(free, 0)),
		RetryAfter: max(fits-now, 0),
		ResetAfter: max(max(fits, a.forecast.end(), a.ownEnd)-now, 0),
	}
}

// admit books a demand on its account, which may be nil so far. The Replica's own
// count has admitted it under ownLimit.
func (r *Replica) admit(a *account, d *script.Demand, ownLimit sluice.Limit, own sluice.Decision, now time.Duration) {
	if a == nil {
		a = r.open(d, now)
	}
	a.total, a.terms = a.total+d.Cost, script.TermsOf(d.Limit)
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
	if len(r.accounts) == 0 {
		r.nextReply, r.soonest = now+r.cfg.SyncEvery, now+r.cfg.SyncEvery/haste
		signal(r.wake)
	}
	r.serial++
	a := &account{id: d.ID, serial: r.serial}
	a.id.Key = strings.Clone(a.id.Key) // it may be part of something large
	r.accounts[a.id] = a
	r.all.Push(a)
	r.ask(a, d, now)
	return a
}

// hasten brings the next exchange forward if an account is using up the Slack of
// a limit so fast that waiting for SyncEvery would cost it part of its rate.
func (r *Replica) hasten(a *account, l sluice.Limit, now time.Duration) {
	if len(r.hurry) > 0 || turnover(l) >= 2*haste*r.cfg.SyncEvery {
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
