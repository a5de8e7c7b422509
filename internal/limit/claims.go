package limit

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
)

// This file builds Take, TakeAll, Peek and Reset on a Store's one operation, once for every Store.

// Convert returns a valid limit as a limit on the count that Take uses for key.
func Convert(key string, l *sluice.Limit) reserve.Limit {
	return reserve.NewLimit(key, reserve.Algorithm(l.Algorithm), l.Rate, l.Quota(), l.Zone)
}

// Cost checks a claim, and returns its cost.
func Cost(c *sluice.Claim) (int64, error) {
	if c.N < 0 {
		return 0, check.NotNegative("N", c.N)
	}
	if err := c.Limit.Validate(); err != nil {
		return 0, err
	}
	n := int64(max(c.N, 1))
	return n, canFit(uint64(n), &c.Limit)
}

// canFit checks a cost, which may be the sum of several claims on one count. A rate
// of 0 is a pause, which refuses a claim of any size and fails none.
func canFit(n uint64, l *sluice.Limit) error {
	if n > uint64(l.Quota()) && l.Rate.N > 0 {
		return check.TooLarge(n, int64(l.Quota()))
	}
	return nil
}

// Take is a Store's method of that name.
func Take(ctx context.Context, s reserve.Store, c sluice.Claim) (sluice.Decision, error) {
	return decideOne(ctx, s, Mode{}, c)
}

// TakeAll is a Store's method of that name.
func TakeAll(ctx context.Context, s reserve.Store, cs []sluice.Claim) (ds []sluice.Decision, err error) {
	ds = make([]sluice.Decision, len(cs))
	if tab := TabOf(ctx); tab != nil {
		err = tab.decide(ctx, s, cs, ds)
	} else {
		_, err = Decide(ctx, s, Mode{}, cs, ds)
	}
	if err != nil {
		return nil, err
	}
	return ds, nil
}

// Peek is a Store's method of that name.
func Peek(ctx context.Context, s reserve.Store, c sluice.Claim) (sluice.Decision, error) {
	d, err := decideOne(ctx, s, Mode{peek: true}, c)
	d.Allowed = err == nil && d.RetryAfter == 0
	return d, err
}

// Reset is a Store's method of that name.
func Reset(ctx context.Context, s reserve.Store, c sluice.Claim) error {
	if err := c.Limit.Validate(); err != nil {
		return err
	}
	req := reserve.Request{Limits: []reserve.Limit{Convert(c.Key, &c.Limit)}, Reset: true}
	return s.Reserve(ctx, &req, new(reserve.Reply))
}

// Refund gives back a claim that Decide admitted as Refundable, given its [Booking.StartOf].
func Refund(ctx context.Context, s reserve.Store, c sluice.Claim, start time.Duration) error {
	req := reserve.Request{
		Limits:      []reserve.Limit{Convert(c.Key, &c.Limit)},
		Corrections: []reserve.Correction{{Start: start, N: -int64(max(c.N, 1))}},
	}
	return s.Reserve(ctx, &req, new(reserve.Reply))
}

func decideOne(ctx context.Context, s reserve.Store, mode Mode, c sluice.Claim) (sluice.Decision, error) {
	var d [1]sluice.Decision
	_, err := Decide(ctx, s, mode, []sluice.Claim{c}, d[:])
	return d[0], err
}

// Mode is how Decide differs from TakeAll.
type Mode struct {
	MaxWait    time.Duration // admit claims that can start within this time
	Refundable bool
	peek       bool
}

// Booking says when claims that were admitted may start.
type Booking struct {
	Start time.Duration   // on the Store's clock
	Wait  time.Duration   // from now
	skews []time.Duration // of the claims' counts, if any is not 0
}

// StartOf returns the start by which to refund the i-th claim.
func (b Booking) StartOf(i int) time.Duration {
	if b.skews == nil {
		return b.Start
	}
	return b.Start + b.skews[i]
}

func bookingOf(reply *reserve.Reply) Booking {
	b := Booking{Start: reply.Starts[0], Wait: reply.Starts[0] - reply.Now}
	for i, c := range reply.Counts {
		if c.Skew == 0 {
			continue
		}
		if b.skews == nil {
			b.skews = make([]time.Duration, len(reply.Counts))
		}
		b.skews[i] = c.Skew
	}
	return b
}

// Decide puts the claims to s as one call, and fills in a Decision for each. If they were
// admitted for a later start, each RetryAfter is still how long that claim has to wait.
func Decide(ctx context.Context, s reserve.Store, mode Mode, cs []sluice.Claim, ds []sluice.Decision) (Booking, error) {
	if err := ctx.Err(); err != nil {
		return Booking{}, err
	}
	x := exchanges.Get().(*exchange)
	defer exchanges.Put(x)
	if err := x.prepare(mode, cs); err != nil {
		return Booking{}, err
	}
	if err := s.Reserve(ctx, &x.req, &x.reply); err != nil {
		return Booking{}, err
	}
	allowed := len(x.reply.Starts) > 0
	for i, c := range x.reply.Counts {
		ds[i] = sluice.Decision{Allowed: allowed, Remaining: int(c.Remaining), RetryAfter: c.Wait, ResetAfter: c.Reset}
		if rate := cs[i].Limit.Rate; rate.N == 0 {
			ds[i] = sluice.Decision{RetryAfter: rate.Per, ResetAfter: rate.Per}
		}
	}
	if !allowed {
		return Booking{}, nil
	}
	return bookingOf(&x.reply), nil
}

// An exchange is a request and its reply, which are used again to spare their allocations.
type exchange struct {
	req   reserve.Request
	call  [1]reserve.Call
	reply reserve.Reply
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }} //nolint:gochecknoglobals // it holds no channel or timer

// prepare checks the claims, and makes them the request.
func (x *exchange) prepare(mode Mode, cs []sluice.Claim) error {
	limits, costs, paused := x.req.Limits[:0], x.call[0].Cost[:0], false
	for i := range cs {
		n, err := Cost(&cs[i])
		if err != nil {
			return err
		}
		limits, costs = append(limits, Convert(cs[i].Key, &cs[i].Limit)), append(costs, n)
		paused = paused || cs[i].Limit.Rate.N == 0
	}
	x.call[0] = reserve.Call{Cost: costs, Times: 1}
	x.req = reserve.Request{Limits: limits, Calls: x.call[:], MaxWait: mode.MaxWait, Refundable: mode.Refundable, Peek: mode.peek || paused}
	if len(cs) < 2 || len(cs) == 2 && cs[0].Key != cs[1].Key {
		return nil
	}
	return addUp(cs, limits, costs)
}

// addUp has the claims on one count keep room for each other, and gives them the rate of the last.
func addUp(cs []sluice.Claim, limits []reserve.Limit, costs []int64) error {
	type count struct {
		total uint64
		rate  sluice.Rate
	}
	counts := make(map[reserve.ID]count)
	for i := range limits {
		id := limits[i].ID()
		counts[id] = count{min(counts[id].total+uint64(costs[i]), math.MaxInt64+1), cs[i].Limit.Rate}
	}
	for i := range limits {
		c := counts[limits[i].ID()]
		if err := canFit(c.total, &cs[i].Limit); err != nil {
			return err
		}
		limits[i].Keep = int64(c.total - uint64(costs[i]))
		if limits[i].Rate.N > 0 && c.rate.N > 0 {
			limits[i].Rate = c.rate
		}
	}
	return nil
}
