package keeper

import (
	"cmp"
	"context"
	"math"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// unknownWait is what Peek says of a wait that nobody knows.
const unknownWait = pace.MaxLate

// Peek is quota.Quota.Peek.
func (k *Keeper) Peek(ctx context.Context, cost map[string]int) (sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return sluice.Decision{}, err
	}
	k.lock()
	defer k.unlock()
	k.line.Flush(ctx)
	c := newCharge(k, Request{Cost: cost})
	if err := cmp.Or(k.ended, c.Reprice()); err != nil {
		return sluice.Decision{}, err
	}
	var reply reserve.Reply
	if err := k.line.Peek(ctx, c.call.Cost, &reply); err != nil {
		return sluice.Decision{}, err
	}

	opens, _ := (*owner)(k).Opens(&c.call)
	d := sluice.Decision{Remaining: math.MaxInt, RetryAfter: max(c.terms.KnownWait(&reply), k.line.Paused(), opens-k.line.Now())}
	for i, count := range reply.Counts {
		if n := c.call.Cost[i]; n > 0 {
			d.Remaining = int(min(int64(d.Remaining), max(count.Remaining/n, 1)))
		}
		if c.terms.Roles[i] != line.InFlight {
			d.ResetAfter = max(d.ResetAfter, count.Reset)
		}
	}
	blocked := reply.Behind || reply.Tightest() >= 0 || k.line.Len() > 0
	d.Allowed = d.RetryAfter == 0 && !blocked && !k.terms.Stopped
	if !d.Allowed {
		d.Remaining, d.RetryAfter = 0, cmp.Or(d.RetryAfter, unknownWait)
		d.ResetAfter = max(d.ResetAfter, d.RetryAfter)
	}
	return d, nil
}
