package replica

import (
	"context"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Waiting and refunds go straight to Redis: a waiter loses nothing by a round trip, and
// only Redis has the line. Their counts have accounts all the same, so that the Replica
// knows how they stood if it is cut off. It then books its share on its own counts.

// Watch keeps the accounts of some claims up to date, and reports whether Redis is
// within reach for them all.
func (r *Replica) Watch(ctx context.Context, cs []sluice.Claim) bool {
	ds, err := script.Demands(ctx, make([]script.Demand, 0, 4), cs)
	_, cutOff := r.watch(ds)
	return err == nil && !cutOff
}

func (r *Replica) watch(ds []script.Demand) (accounts []*account, cutOff bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.now()
	for i := range ds {
		a := r.accounts[ds[i].ID]
		if a != nil {
			r.ask(a, &ds[i], now)
		} else if !ds[i].Paused() && !r.closed && len(r.accounts) < maxAccounts {
			a = r.open(&ds[i], now)
		}
		accounts, cutOff = append(accounts, a), cutOff || r.cutOff(a)
	}
	return accounts, cutOff
}

// Book implements booking.Store. The receipts that it gives while cut off have negative
// serials. A refund is dropped if it reaches counts that did not make the charge.
func (r *Replica) Book(ctx context.Context, req *booking.Request, reply *booking.Reply) error {
	ds, err := script.Limits(req)
	if err != nil {
		return err
	}
	accounts, cutOff := r.watch(ds)
	copied := *req
	copied.Corrections = slices.DeleteFunc(slices.Clone(req.Corrections), func(c booking.Correction) bool {
		return c.N < 0 && (c.Receipt.Serial < 0) != cutOff
	})
	if !cutOff || slices.Contains(accounts, nil) {
		return r.remote.Book(ctx, &copied, reply)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return sluice.ErrClosed
	}
	return r.bookAlone(ctx, accounts, &copied, reply)
}

// bookAlone books on the Replica's share, and enters in the accounts what that charges.
func (r *Replica) bookAlone(ctx context.Context, accounts []*account, req *booking.Request, reply *booking.Reply) error {
	now := r.now()
	req.Key, req.Limits = accounts[0].id.Key, slices.Clone(req.Limits)
	for i, a := range accounts {
		largest := int64(1)
		for _, call := range req.Calls {
			largest = max(largest, call.Cost[i])
		}
		r.shrink(&req.Limits[i], largest)
		if now >= a.ownEnd {
			a.own = 0
		}
		// The share must not come on top of what was in use before the cut.
		if used := a.forecast.at(now)/r.cfg.Replicas - a.own; !a.alone && used > 0 {
			debt := booking.Request{Key: req.Key, Corrections: []booking.Correction{{Limit: req.Limits[i], N: used}}}
			if err := r.own.Book(ctx, &debt, reply); err != nil {
				return err
			}
		}
		a.alone = true
	}
	for i := range req.Corrections {
		c := &req.Corrections[i]
		r.shrink(&c.Limit, 1)
		c.Receipt.Serial = -c.Receipt.Serial
	}
	if err := r.own.Book(ctx, req, reply); err != nil {
		return err
	}

	granted := int64(0)
	for i := range reply.Grants {
		g := &reply.Grants[i]
		g.Receipt.Serial, granted = -g.Receipt.Serial, granted+int64(g.Times)
	}
	for i, a := range accounts {
		left := granted
		for _, call := range req.Calls {
			n := min(left, int64(call.Times))
			a.total, left = a.total+n*call.Cost[i], left-n
		}
		for _, c := range req.Corrections {
			if c.N > 0 && c.Limit.ID() == req.Limits[i].ID() {
				a.total += min(c.N, script.MaxCount)
			}
		}
		a.own, a.ownEnd = req.Limits[i].Quota()-reply.Counts[i].Remaining, arith.Add(now, reply.Counts[i].ResetAfter)
	}
	if granted > 0 {
		r.stats.Admitted++
	} else if len(req.Calls) > 0 {
		r.stats.Refused++
	}
	return nil
}

// shrink makes a limit the Replica's share of it.
func (r *Replica) shrink(l *booking.Limit, cost int64) {
	part := share(script.Plain(l), r.cfg.Replicas, cost)
	l.Rate, l.Burst = part.Rate, part.Burst
}
