package line

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/check"
)

// Store is a sluice.Store, ready for any number of Lines.
type Store struct {
	book     booking.Store
	inMemory bool
	takeOnly bool // each Line makes a taker to be its book
	take     takeFunc
}

// takeFunc charges n[i] to each of the key's limits, or nothing, and says how they stand.
type takeFunc func(ctx context.Context, key string, limits []booking.Limit, n []int64, counts []booking.Count) (bool, error)

// Booked returns a Store that has the optional interface.
func Booked(f booking.Found) Store { return Store{book: f.Store, inMemory: f.InMemory} }

// Open prepares a sluice.Store. One of the user's is used through Take and TakeAll, even
// if it embeds one of ours, since it may override them. The type parameters stand for
// the types of package sluice, which imports this one.
func Open[
	Claim ~struct {
		Key   string
		Limit Limit
		N     int
	},
	Decision ~struct {
		Allowed                bool
		Remaining              int
		RetryAfter, ResetAfter time.Duration
	},
	Limit ~struct {
		Algorithm Algorithm
		Rate      Rate
		Burst     int
		Zone      string `json:",omitempty"`
	},
	Algorithm ~int, Rate ~arith.Rate,
](store interface {
	Take(context.Context, Claim) (Decision, error)
	TakeAll(context.Context, []Claim) ([]Decision, error)
},
) Store {
	if f := booking.Of(store); f.Store != nil && !f.Wrapped {
		return Booked(f)
	}
	take := func(ctx context.Context, key string, limits []booking.Limit, n []int64, counts []booking.Count) (allowed bool, err error) {
		var claims []Claim
		var index []int
		for i, l := range limits {
			if n[i] > 0 {
				limit := Limit{Algorithm: Algorithm(l.Algorithm), Rate: Rate(l.Rate), Burst: l.Burst}
				claims, index = append(claims, Claim{Key: key + l.Name, Limit: limit, N: int(n[i])}), append(index, i)
			}
		}
		decisions := make([]Decision, 1)
		if len(claims) == 1 {
			decisions[0], err = store.Take(ctx, claims[0])
		} else {
			decisions, err = store.TakeAll(ctx, claims)
		}
		for j := range min(len(decisions), len(claims)) {
			d := decision(decisions[j])
			allowed, counts[index[j]] = d.Allowed, booking.Count{Remaining: int64(d.Remaining), Wait: d.RetryAfter, ResetAfter: d.ResetAfter}
		}
		return allowed, err
	}
	return Store{takeOnly: true, take: take}
}

type decision struct {
	Allowed                bool
	Remaining              int
	RetryAfter, ResetAfter time.Duration
}

// A taker does for one Line what it can of booking.Store with Take and TakeAll. It
// charges as many calls at once as the Store's last answer suggests will fit. A refund
// cannot go back, so it is kept for the next calls, until the Store has it back anyway.
// There are no places, and no pause is shared.
type taker struct {
	take   takeFunc
	counts map[booking.CountID]*known
}

// known is what a taker knows of one count.
type known struct {
	booking.Count           // in the Store's last answer,
	at            time.Time // which came then
	kept          int64     // refunded here
}

func (t *taker) count(l *booking.Limit) *known {
	if t.counts[l.ID()] == nil {
		t.counts[l.ID()] = new(known)
	}
	return t.counts[l.ID()]
}

// room guesses how much of l the Store has left. A guess too high costs a round trip.
func (k *known) room(l *booking.Limit) int64 {
	since := time.Since(k.at)
	switch {
	case k.at.IsZero():
		return 0
	case k.ResetAfter > 0 && since >= k.ResetAfter:
		k.kept = 0
		return l.Quota()
	case l.Algorithm == booking.TokenBucket:
		return k.Remaining + min(arith.Earned(l.Rate, since), l.Quota()-k.Remaining)
	}
	return k.Remaining
}

// Book implements booking.Store. It tries in turn the calls that what was kept pays for,
// those that the Store seems to have room for, and the first call alone.
func (t *taker) Book(ctx context.Context, req *booking.Request, reply *booking.Reply) error {
	for _, c := range req.Corrections {
		k := t.count(&c.Limit)
		k.kept = min(max(k.kept-c.N, 0), c.Limit.Quota())
	}
	*reply = booking.Reply{Grants: reply.Grants[:0], Counts: make([]booking.Count, len(req.Limits))}
	if len(req.Calls) == 0 {
		return nil
	}
	room, kept := make([]int64, len(req.Limits)), make([]int64, len(req.Limits))
	for i := range req.Limits {
		k := t.count(&req.Limits[i])
		room[i] = k.room(&req.Limits[i])
		kept[i], reply.Counts[i] = k.kept, k.Count
	}

	grants, cost := fit(req.Calls, kept)
	allowed := len(grants) > 0
	var err error
	if many, total := fit(req.Calls, room); !allowed && (len(many) > 1 || len(many) == 1 && many[0].Times > 1) {
		grants, cost = many, total
		// A user's Store may apply a tighter limit than it is given.
		if allowed, err = t.charge(ctx, req, cost, reply.Counts); errors.Is(err, check.ErrTooLarge) {
			allowed, err = false, nil
		}
	}
	if !allowed && err == nil {
		grants, cost = []booking.Grant{{Times: 1}}, req.Calls[0].Cost
		allowed, err = t.charge(ctx, req, cost, reply.Counts)
	}
	if err != nil {
		return err
	}
	for i, c := range reply.Counts {
		if allowed {
			t.count(&req.Limits[i]).kept = max(kept[i]-cost[i], 0)
			reply.Grants = grants
		} else {
			reply.Wait = max(reply.Wait, c.Wait)
		}
	}
	reply.Retry = max(reply.Wait, 1)
	return nil
}

// charge takes from the Store the part of a cost that was not kept.
func (t *taker) charge(ctx context.Context, req *booking.Request, cost []int64, counts []booking.Count) (bool, error) {
	n := make([]int64, len(cost))
	for i := range n {
		n[i] = cost[i] - t.count(&req.Limits[i]).kept
	}
	allowed, err := t.take(ctx, req.Key, req.Limits, n, counts)
	for i := range n {
		if k := t.count(&req.Limits[i]); n[i] > 0 && err == nil {
			k.Count, k.at = counts[i], time.Now()
		}
	}
	return allowed, err
}

// fit returns the leading calls that fit in room, and their cost.
func fit(calls []booking.Call, room []int64) (grants []booking.Grant, cost []int64) {
	cost = make([]int64, len(room))
	for _, call := range calls {
		times := int64(call.Times)
		for i, n := range call.Cost {
			if n > 0 {
				times = min(times, (room[i]-cost[i])/n)
			}
		}
		if times <= 0 {
			break
		}
		for i, n := range call.Cost {
			cost[i] += n * times
		}
		grants = append(grants, booking.Grant{Times: int(times)})
		if times < int64(call.Times) {
			break
		}
	}
	return grants, cost
}
