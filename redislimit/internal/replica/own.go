package replica

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// cutOff reports whether Redis is out of reach for an account.
func (r *Replica) cutOff(a *account) bool { return max(r.failures, a.failures) >= link.MaxFailures }

// reserveOwn carries out a request on the Replica's own counts, and what it charges is then owed.
// A count that is cut off is kept to the Replica's share. The lock is held.
func (r *Replica) reserveOwn(req *reserve.Request, accounts []*account, now time.Duration, reply *reserve.Reply) error {
	if !req.Peek {
		if err := r.checkRoom(accounts); err != nil {
			return err
		}
	}
	judged, own := *req, make([]limit.Account, 0, 4)
	if slices.ContainsFunc(accounts, r.cutOff) {
		judged.Limits = slices.Clone(req.Limits)
	}
	for i, a := range accounts {
		if r.cutOff(a) && req.Limits[i].Rate.N > 0 {
			r.shrink(&judged.Limits[i], req.Waiter.ID != 0)
			r.goAlone(a, judged.Limits[i], now)
		}
		if a.own.Notes == nil && !req.Plain() {
			a.own.Notes = new(limit.Notes)
		}
		own = append(own, a.own)
	}
	r.pauses.Reserve(now, &judged, own, reply)

	for _, c := range req.Corrections {
		accounts[c.Limit].owed += min(max(c.N, 0), script.MaxCount)
	}
	for i := 0; i < len(accounts) && len(reply.Starts) > 0; i++ {
		a := accounts[i]
		r.keep(a, now)
		a.owed += charged(req, reply, i)
		a.limit.Rate, a.limit.Quota = req.Limits[i].Rate, req.Limits[i].Quota
	}
	return nil
}

// shrink makes a limit the Replica's share of it. A larger cost then waits for the whole share.
// What a claim keeps is the cost of other claims, and stays. What a waiter keeps is Headroom.
func (r *Replica) shrink(l *reserve.Limit, waiter bool) {
	l.Quota = max(l.Quota/r.cfg.Replicas, 1)
	if waiter {
		l.Keep /= r.cfg.Replicas
	}
	if l.Algorithm == reserve.TokenBucket {
		per, _ := arith.MulDiv(int64(l.Rate.Per), r.cfg.Replicas, 0, 1)
		l.Rate.Per = time.Duration(per)
	}
}

// goAlone readies an account for its share. That must not come on top of what was in use before
// the cut, so each Replica counts its part of that as its own: of 90 a minute with 60 in use,
// each of three takes only 10 at first.
func (r *Replica) goAlone(a *account, share reserve.Limit, now time.Duration) {
	if a.alone {
		return
	}
	a.alone = true
	used := a.forecast.at(now)
	if used > 0 && share.Algorithm != reserve.TokenBucket { // only a bucket's forecast is sure
		used = a.forecast.used
	}
	a.chargeOwn(share, used/r.cfg.Replicas-a.own.Advance(now), now)
}
