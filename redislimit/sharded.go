package redislimit

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice/sluice"
)

// A part is the demands of one call on one count.
type part struct {
	demands []demand
	places  []int // in the call
}

// takeApart decides demands on counts that may live on different servers.
//
// Charging at once and refunding would save a round trip. But then a client that
// its own limit refuses would keep a shared limit full of charges awaiting refund.
func (s *Store) takeApart(caller context.Context, op int64, ds []demand, out []sluice.Decision) error {
	ctx, cancel := context.WithTimeout(caller, s.link.timeout)
	defer cancel()
	parts := divide(ds)
	rs, errs := s.round(ctx, opPeek, parts)
	allowed := op == opTake && cmp.Or(errs...) == nil && allFit(rs)
	answers := rs
	if allowed {
		rs, errs = s.round(ctx, opTake, parts)
		allowed = cmp.Or(errs...) == nil && allFit(rs)
		var refunds []*request
		for i, r := range rs {
			switch d := parts[i].demands[len(parts[i].demands)-1]; {
			case errs[i] != nil:
			case allowed || !fits(r.reply):
				answers[i] = r
			default:
				refunds = append(refunds, newRequest(opRefund).add(r.keys[0], termsOf(d.limit), r.now, d.cost, 1))
			}
		}
		s.refund(ctx, refunds)
	}
	if err := cmp.Or(errs...); errors.Is(err, context.DeadlineExceeded) && caller.Err() == nil {
		return s.link.timedOut
	} else if err != nil {
		return err
	}
	for i, p := range parts {
		for j, place := range p.places {
			decide(out[place:place+1], p.demands[j:j+1], answers[i].reply[j*takeReply:], allowed)
		}
	}
	return nil
}

// divide groups the demands that are not paused by their count.
func divide(ds []demand) []part {
	var parts []part
	index := make(map[countID]int)
	for place, d := range ds {
		if d.paused() {
			continue
		}
		i, ok := index[d.id]
		if !ok {
			i, parts = len(parts), append(parts, part{})
			index[d.id] = i
		}
		parts[i].demands, parts[i].places = append(parts[i].demands, d), append(parts[i].places, place)
	}
	return parts
}

// round sends a request for each part, all at once.
func (s *Store) round(ctx context.Context, op int64, parts []part) ([]*request, []error) {
	rs := make([]*request, len(parts))
	for i, p := range parts {
		rs[i] = s.request(op, p.demands)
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

func allFit(rs []*request) bool {
	for _, r := range rs {
		if !fits(r.reply) {
			return false
		}
	}
	return true
}
