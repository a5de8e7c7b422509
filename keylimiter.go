package sluice

import (
	"cmp"
	"context"
	"sync"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// KeyLimiter is one key of a [Store] as a [Limiter], so that a pool can run on a
// limit that is shared with other processes. It is safe for concurrent use, and
// has nothing to close.
//
// Its waiters queue in arrival order, and one request to the Store speaks for many
// of them. On the Stores of this module, the waiters of all processes take turns, get the
// full rate at any Burst and any distance, and give back what they do not use.
//
// Any other Store is used through Take, also one that embeds one of those. The order
// then holds within one KeyLimiter, and for the full rate a token bucket's Burst must
// cover a round trip plus 20 ms. Take gets the first waiter's context, and should
// return when that ends, since the waiter stays for it. Its N may be the sum of several
// waiters' costs. What was granted to a caller who had left goes to the next.
//
// While the Store fails nothing is admitted. A waiter keeps trying until the
// Store has failed for a minute of its wait, then returns the Store's error.
// [ErrClosed], [ErrInvalid], [ErrTooLarge] and a denied password are returned at once.
type KeyLimiter struct {
	limit Limit
	mu    sync.Mutex
	line  line.Line
}

// ForKey returns a Limiter that claims key in s against l, whose rate must be
// above 0.
func ForKey(s Store, key string, l Limit) (*KeyLimiter, error) {
	if s == nil {
		return nil, invalid("Store", "nil")
	}
	if err := cmp.Or(check.NotNilPointer("Store", s), l.Validate(), check.NotPaused(l.Rate)); err != nil {
		return nil, err
	}
	k := &KeyLimiter{limit: l}
	store := line.UsersStore(takeFrom(s, Claim{Key: key, Limit: l}))
	if inside := reserve.Of(s); inside.Store != nil {
		store = line.StoreOf(inside)
	}
	limit := reserve.NewLimit(key, reserve.Algorithm(l.Algorithm), l.Rate, l.Quota(), l.Zone)
	k.line.Init(&k.mu, line.Config{
		Store: store, Clock: pace.Unix(), Scopes: []reserve.Scope{{Key: key}},
		Limits: &line.Limits{List: []reserve.Limit{limit}, Roles: []line.Role{line.Stated}},
	})
	return k, nil
}

// takeFrom returns the function that makes a claim of any cost on a user's Store.
func takeFrom(s Store, c Claim) line.TakeFunc {
	return func(ctx context.Context, _ []reserve.Limit, n []int64, counts []reserve.Count) (bool, error) {
		c.N = int(n[0])
		d, err := s.Take(ctx, c)
		counts[0] = reserve.Count{Remaining: int64(d.Remaining), Wait: d.RetryAfter, Reset: d.ResetAfter}
		return d.Allowed, err
	}
}

// Wait is WaitN(ctx, 1).
func (k *KeyLimiter) Wait(ctx context.Context) error { return k.WaitN(ctx, 1) }

// WaitN blocks until the Store admits a cost of n, or ctx ends. On a TokenBucket n
// may be more than Burst; on a window, more than N is [ErrTooLarge].
func (k *KeyLimiter) WaitN(ctx context.Context, n int) error {
	if err := ctx.Err(); err != nil || n == 0 {
		return err
	}
	piece := n
	if k.limit.Algorithm == TokenBucket {
		piece = min(n, k.limit.Burst)
	}
	if err := check.Cost(int64(piece), int64(k.limit.Quota())); err != nil {
		return err
	}
	c := &line.Call{Cost: []int64{int64(piece)}, More: int64(n - piece), Tier: line.First}
	k.mu.Lock()
	return k.line.Wait(ctx, c)
}
