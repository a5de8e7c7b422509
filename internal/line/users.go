package line

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
)

// TakeFunc charges n[i] to each limit for which that is above 0, or nothing, through a user's Take or
// TakeAll. It fills in how those limits stand.
type TakeFunc func(ctx context.Context, limits []reserve.Limit, n []int64, counts []reserve.Count) (allowed bool, err error)

// UsersStore makes a user's own Store look, to one Line, as much like ours as it can.
//
// It charges as many calls at once as the Store's last answer suggests will fit. A refund cannot go
// back, so it is kept for the next calls, until the Store has it back anyway. Nothing is booked
// ahead, no room is held, and no pause is shared.
func UsersStore(take TakeFunc) Store {
	return Store{&taker{take: take, counts: map[reserve.ID]*known{}}, Users}
}

type taker struct {
	take   TakeFunc
	counts map[reserve.ID]*known
}

// known is what a taker knows of one count.
type known struct {
	reserve.Count           // in the Store's last answer,
	at            time.Time // which came then
	kept          int64     // refunded here
}

func (t *taker) count(l *reserve.Limit) *known {
	if t.counts[l.ID()] == nil {
		t.counts[l.ID()] = new(known)
	}
	return t.counts[l.ID()]
}

// room guesses how much of l the Store has left. A guess too high costs a round trip.
func (k *known) room(l *reserve.Limit) int64 {
	since := time.Since(k.at)
	switch {
	case k.at.IsZero():
		return 0
	case k.Reset > 0 && since >= k.Reset:
		k.kept = 0
		return l.Quota
	case l.Algorithm == reserve.TokenBucket:
		return k.Remaining + min(arith.Earned(l.Rate, since), l.Quota-k.Remaining)
	}
	return k.Remaining
}

// Reserve implements reserve.Store. It tries in turn the calls that what was kept pays for, those
// that the Store seems to have room for, and the first call alone.
func (t *taker) Reserve(ctx context.Context, req *reserve.Request, reply *reserve.Reply) error {
	for _, c := range req.Corrections {
		l := &req.Limits[c.Limit]
		t.count(l).kept = min(max(t.count(l).kept-c.N, 0), l.Quota)
	}
	now := time.Duration(time.Now().UnixNano()) // a Family orders its Lines by their tickets
	*reply = reserve.Reply{Now: now, Starts: reply.Starts[:0], Counts: make([]reserve.Count, len(req.Limits))}
	if len(req.Calls) == 0 {
		return nil
	}
	room, kept := make([]int64, len(req.Limits)), make([]int64, len(req.Limits))
	for i := range req.Limits {
		k := t.count(&req.Limits[i])
		room[i] = k.room(&req.Limits[i])
		kept[i] = k.kept
	}

	calls, cost := fit(req.Calls, kept)
	allowed := calls > 0
	var err error
	if many, total := fit(req.Calls, room); !allowed && many > 1 {
		calls, cost = many, total
		allowed, err = t.charge(ctx, req.Limits, cost, reply.Counts)
		if errors.Is(err, check.ErrTooLarge) { // a user's Store may apply a tighter limit than it is given
			allowed, err = false, nil
		}
	}
	if !allowed && err == nil {
		calls, cost = 1, req.Calls[0].Cost
		allowed, err = t.charge(ctx, req.Limits, cost, reply.Counts)
	}
	if !allowed || err != nil {
		return err
	}
	for i := range req.Limits {
		t.count(&req.Limits[i]).kept = max(kept[i]-cost[i], 0)
	}
	for range calls {
		reply.Starts = append(reply.Starts, reply.Now)
	}
	return nil
}

// charge takes from the Store the part of a cost that was not kept.
func (t *taker) charge(ctx context.Context, limits []reserve.Limit, cost []int64, counts []reserve.Count) (bool, error) {
	n := make([]int64, len(cost))
	for i := range n {
		n[i] = cost[i] - t.count(&limits[i]).kept
	}
	allowed, err := t.take(ctx, limits, n, counts)
	for i := range n {
		if k := t.count(&limits[i]); n[i] > 0 && err == nil {
			k.Count, k.at = counts[i], time.Now()
		}
	}
	return allowed, err
}

// fit returns how many of the leading calls fit in room, and their cost.
func fit(calls []reserve.Call, room []int64) (fitting int, cost []int64) {
	cost = make([]int64, len(room))
	for _, call := range calls {
		times := int64(call.Times)
		for i, n := range call.Cost {
			if n > 0 {
				times = max(min(times, (room[i]-cost[i])/n), 0)
			}
		}
		for i, n := range call.Cost {
			cost[i] += n * times
		}
		fitting += int(times)
		if times < int64(call.Times) {
			break
		}
	}
	return fitting, cost
}
