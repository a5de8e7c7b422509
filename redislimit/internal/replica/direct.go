package replica

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// direct sends a waiter's request, or one that has to do with refunds, straight to Redis. A waiter
// loses nothing by a round trip, and only Redis has the holds. The counts have accounts all the
// same, so that the Replica knows how they stood if it is cut off, and can go on with its share.
func (r *Replica) direct(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return sluice.ErrClosed
	}
	now := r.now()
	accounts := r.find(nil, req.Limits, now)
	for i, a := range accounts {
		if req.Limits[i].Rate.N > 0 && len(r.accounts) < maxAccounts {
			r.keep(a, now)
		}
	}
	if slices.ContainsFunc(accounts, r.cutOff) {
		return r.reserveShare(req, accounts, now, reply)
	}

	r.mu.Unlock()
	err := r.redis.Reserve(ctx, refundsOf(req, false), reply)
	r.mu.Lock()
	// Exchanges that owe nothing only look, and so may succeed while every charge fails.
	if err != nil && ctx.Err() == nil {
		for _, a := range accounts {
			a.failures++
		}
	}
	return err
}

// reserveShare answers such a request in this process, when one of its counts is cut off. A call is
// charged on all its counts or none, so the others are then cut off too.
func (r *Replica) reserveShare(req *reserve.Request, accounts []*account, now time.Duration, reply *reserve.Reply) error {
	for _, a := range accounts {
		a.failures = max(a.failures, link.MaxFailures)
	}
	err := r.reserveOwn(refundsOf(req, true), accounts, now, reply)
	for i, start := range reply.Starts {
		if !madeHere(start) { // such as the edge of a window
			reply.Starts[i]++
		}
	}
	return err
}

// refundsOf returns the request with only those refunds whose charges were made here, or only the
// others. A refund to a count that did not make the charge would mint tokens.
func refundsOf(req *reserve.Request, here bool) *reserve.Request {
	if len(req.Corrections) == 0 {
		return req
	}
	kept := *req
	kept.Corrections = slices.DeleteFunc(slices.Clone(req.Corrections), func(c reserve.Correction) bool {
		return c.N < 0 && madeHere(c.Start) != here
	})
	return &kept
}

// madeHere reports whether a start is on the Replica's own clock. See [Replica.now].
func madeHere(start time.Duration) bool { return start%time.Microsecond != 0 }
