package redislimit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice"
)

// takeApart decides demands on counts that may live on different servers.
//
// Charging at once and refunding would save a round trip. But then a client that
// its own limit refuses would keep a shared limit full of charges awaiting refund.
func (s *Store) takeApart(caller context.Context, ds []demand, charge bool, out []sluice.Decision) error {
	ctx, cancel := context.WithTimeout(caller, s.link.timeout)
	defer cancel()
	parts := groupBy(ds, func(d demand) countID { return d.id })
	answers, errs := s.round(ctx, parts, false)
	if charge && cmp.Or(errs...) == nil && !slices.ContainsFunc(answers, func(r *request) bool { return !r.fits() }) {
		var charges, refunds []*request
		charges, errs = s.round(ctx, parts, true)
		for i, r := range charges {
			if errs[i] == nil && r.granted() {
				refunds = append(refunds, r.refunds()...)
			} else {
				answers[i] = r
			}
		}
		if len(refunds) == len(parts) {
			answers = charges
		} else {
			s.refund(ctx, refunds)
		}
	}
	if err := cmp.Or(errs...); errors.Is(err, context.DeadlineExceeded) && caller.Err() == nil {
		return s.link.timedOut
	} else if err != nil {
		return err
	}
	for i, part := range parts {
		decide(out, part, answers[i])
	}
	return nil
}

// round sends a request for each part, all at once.
func (s *Store) round(ctx context.Context, parts [][]demand, charge bool) ([]*request, []error) {
	rs := make([]*request, len(parts))
	for i, part := range parts {
		rs[i] = s.request(part, charge)
	}
	return rs, s.link.callAll(ctx, rs)
}

// refund sends the requests even if the caller has gone. One that fails is not
// repeated, since a repeated refund would create tokens.
func (s *Store) refund(ctx context.Context, rs []*request) {
	s.link.post(rs)
	for _, r := range rs {
		if r.batch != nil {
			select {
			case <-r.batch.ctx.Done():
			case <-ctx.Done():
			}
		}
	}
}

// groupBy divides items by their key, and keeps their order.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := make(map[K]int)
	for _, item := range items {
		i, ok := index[key(item)]
		if !ok {
			i, groups = len(groups), append(groups, nil)
			index[key(item)] = i
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
