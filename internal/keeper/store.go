package keeper

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// store is where a family's counts are: in one of our Stores, in a user's, or with neither, in the family.
type store struct {
	ours  reserve.Inside
	users sluice.Store
}

// storeFor returns the Store for k's line.
func (f *family) storeFor(k *Keeper) line.Store {
	switch {
	case f.store.ours.Store != nil:
		return line.StoreOf(f.store.ours)
	case f.store.users != nil:
		return line.UsersStore(f.store.take)
	}
	return line.Store{Store: (*privateStore)(k), Kind: line.Private}
}

func (s store) isPrivate() bool { return s.ours.Store == nil && s.users == nil }

// privateStore is a Keeper as the way to its family's own counts. The mutex is held.
type privateStore Keeper

// Reserve implements reserve.Store.
func (s *privateStore) Reserve(_ context.Context, req *reserve.Request, reply *reserve.Reply) error {
	s.family.private.Reserve(s.line.Then(), &s.binding, req, reply)
	return nil
}

// ChargeAtOnce implements line.Instant.
func (s *privateStore) ChargeAtOnce(m pace.Moment, cost []int64) (time.Duration, bool) {
	return s.family.private.ChargeAtOnce(m.Now, &s.binding, s.terms.List, cost)
}

// take is a line.TakeFunc on the user's Store.
func (s store) take(ctx context.Context, limits []reserve.Limit, n []int64, counts []reserve.Count) (allowed bool, err error) {
	var claims []sluice.Claim
	var index []int // of each claim's limit
	for i := range limits {
		if n[i] > 0 {
			claims, index = append(claims, claimOn(&limits[i], n[i])), append(index, i)
		}
	}
	decisions := make([]sluice.Decision, 1)
	switch len(claims) {
	case 0:
		return true, nil
	case 1:
		decisions[0], err = s.users.Take(ctx, claims[0])
	default:
		decisions, err = s.users.TakeAll(ctx, claims)
	}
	for j, d := range decisions[:min(len(decisions), len(claims))] {
		allowed, counts[index[j]] = d.Allowed, reserve.Count{Remaining: int64(d.Remaining), Wait: d.RetryAfter, Reset: d.ResetAfter}
	}
	return allowed, err
}

func claimOn(l *reserve.Limit, n int64) sluice.Claim {
	c := sluice.Claim{Key: l.Key + l.Name, N: int(n), Limit: sluice.Limit{Algorithm: sluice.Algorithm(l.Algorithm), Rate: l.Rate}}
	if l.Algorithm == reserve.TokenBucket {
		c.Limit.Burst = int(l.Quota)
	}
	if l.Zone != nil {
		c.Limit.Zone = l.Zone.String()
	}
	return c
}
