package redislimit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// takeApart decides demands on counts that may not share a script: it looks at them
// all, then charges them all, and refunds them if one was taken in between.
//
// Charging at once and refunding would save a round trip. But then a client that
// its own limit refuses would keep a shared limit full of charges awaiting refund.
func (s *Store) takeApart(caller context.Context, ds []script.Demand, charge bool, out []sluice.Decision, charges []booking.Charge) error {
	ctx, cancel := context.WithTimeout(caller, s.link.Timeout)
	defer cancel()
	parts := link.GroupBy(ds, func(d script.Demand) script.CountID { return d.ID })
	round := func(charge bool) ([]*link.Request, []error) {
		rs := make([]*link.Request, len(parts))
		for i, part := range parts {
			rs[i] = s.request(part, charge, charges)
		}
		return rs, s.link.CallAll(ctx, rs)
	}

	allowed := false
	answers, errs := round(false)
	if charge && allFit(answers, errs) {
		var charged, refunds []*link.Request
		charged, errs = round(true)
		allowed = allFit(charged, errs)
		for i, r := range charged {
			if !allowed && errs[i] == nil && script.Fits(r) {
				refunds = append(refunds, r.Undo(r)...) // and the look's answer stands
			} else {
				answers[i] = r
			}
		}
		s.link.Post(ctx, refunds...)
	}
	if err := cmp.Or(errs...); errors.Is(err, context.DeadlineExceeded) && caller.Err() == nil {
		return s.link.TimedOut
	} else if err != nil {
		return err
	}
	for i, part := range parts {
		script.Decide(out, part, answers[i], allowed)
		script.Receipts(charges, part, answers[i])
	}
	return nil
}

func allFit(rs []*link.Request, errs []error) bool {
	return cmp.Or(errs...) == nil && !slices.ContainsFunc(rs, func(r *link.Request) bool { return !script.Fits(r) })
}
