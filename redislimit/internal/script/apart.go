package script

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/link"
)

// On a Cluster one script cannot reach counts with different Keys. Only the claims of a TakeAll
// have those, and this file decides them count by count.

func severalKeys(req *reserve.Request) bool {
	return slices.ContainsFunc(req.Limits, func(l reserve.Limit) bool { return l.Key != req.Limits[0].Key })
}

// divisible reports whether a request is for one call on several limits, and nothing else.
func divisible(req *reserve.Request) bool {
	nothingElse := req.Waiter.ID == 0 && len(req.Corrections) == 0
	return oneCall(req) && nothingElse && len(req.Limits) > 1
}

// reserveApart looks at all the counts, then charges them all, and refunds them if one was
// taken in between.
//
// Charging at once and refunding would save a round trip. But then a client that
// its own limit refuses would keep a shared limit full of charges awaiting refund.
func (c *Client) reserveApart(caller context.Context, req *reserve.Request, reply *reserve.Reply) error {
	ctx, cancel := context.WithTimeout(caller, c.Timeout)
	defer cancel()
	parts, places := divide(req)
	answers, errs := c.ReserveAll(ctx, parts)
	wait := longestWait(answers)
	if cmp.Or(errs...) == nil && !req.Peek && wait <= req.MaxWait {
		errs = c.chargeApart(ctx, caller, parts, wait, answers)
	}
	err := cmp.Or(errs...)
	if errors.Is(err, context.DeadlineExceeded) && caller.Err() == nil {
		return c.TimedOut
	} else if err != nil {
		return err
	}
	join(answers, places, len(req.Limits), reply)
	return nil
}

// divide returns a Peek for each count of a request, and the places in it of each one's limits.
func divide(req *reserve.Request) (parts []reserve.Request, places [][]int) {
	all := make([]int, len(req.Limits))
	for i := range all {
		all[i] = i
	}
	places = link.GroupBy(all, func(i int) reserve.ID { return req.Limits[i].ID() })
	for _, group := range places {
		part := reserve.Request{Calls: []reserve.Call{{Times: 1}}, MaxWait: req.MaxWait, Peek: true}
		for _, i := range group {
			part.Limits = append(part.Limits, req.Limits[i])
			part.Calls[0].Cost = append(part.Calls[0].Cost, req.Calls[0].Cost[i])
		}
		parts = append(parts, part)
	}
	return parts, places
}

func longestWait(answers []reserve.Reply) (wait time.Duration) {
	for i := range answers {
		for _, count := range answers[i].Counts {
			wait = max(wait, count.Wait)
		}
	}
	return wait
}

// chargeApart books every part for a start after the wait, or none. It replaces the answers of the
// look, but for those of the parts that it refunds.
func (c *Client) chargeApart(ctx, caller context.Context, parts []reserve.Request, wait time.Duration, answers []reserve.Reply) []error {
	for i := range parts {
		parts[i].Peek, parts[i].Refundable = false, true
	}
	charged, errs := c.reserveAll(ctx, parts, options{delay: wait})
	all := !slices.ContainsFunc(charged, func(r reserve.Reply) bool { return len(r.Starts) == 0 })
	var refunds []reserve.Request
	for i, part := range parts {
		if all || len(charged[i].Starts) == 0 {
			answers[i] = charged[i]
			continue
		}
		refund := reserve.Request{Limits: part.Limits}
		for j, n := range part.Calls[0].Cost {
			refund.Corrections = append(refund.Corrections, reserve.Correction{Limit: j, Start: charged[i].Starts[0], N: -n})
		}
		refunds = append(refunds, refund)
	}
	c.ReserveAll(caller, refunds) // a refund that fails is lost, which is safe
	return errs
}

// join makes one reply of the answers to the parts. The call starts when the last of them does.
func join(answers []reserve.Reply, places [][]int, limits int, reply *reserve.Reply) {
	*reply = reserve.Reply{Now: answers[0].Now, Starts: reply.Starts[:0], Counts: slices.Grow(reply.Counts[:0], limits)[:limits]}
	booked, start := true, reply.Now
	for _, a := range answers {
		if len(a.Starts) == 0 {
			booked = false
		} else {
			start = max(start, reply.Now+a.Starts[0]-a.Now)
		}
	}
	if booked {
		reply.Starts = append(reply.Starts, start)
	}
	for p, a := range answers {
		for j, count := range a.Counts {
			if booked {
				count.Skew = a.Starts[0] - start
			}
			reply.Counts[places[p][j]] = count
		}
	}
}
