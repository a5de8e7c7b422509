package sluice

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// How a KeyLimiter retries a Store that fails.
const (
	storePatience = time.Minute
	firstBackoff  = 10 * time.Millisecond
	maxBackoff    = time.Second
)

// KeyLimiter is one key of a [Store] as a [Limiter], so that a pool can run on a
// quota that is shared with other processes. It is safe for concurrent use, and
// has nothing to close.
//
// Its waiters queue in arrival order, and only the first of them asks the Store.
// A Store keeps no tokens for a timer that fires late, so for the full rate a
// token bucket's Burst must cover 20 ms of it.
//
// While the Store fails nothing is admitted. A waiter keeps trying until the
// Store has failed for a minute of its wait, then returns the Store's error.
// [ErrClosed], [ErrInvalid] and [ErrTooLarge] are returned at once.
type KeyLimiter struct {
	store Store
	claim Claim

	turn   chan struct{} // holds a value while a waiter has the turn
	outage outage        // guarded by turn
}

// An outage is a Store's failures since it last answered.
type outage struct {
	err         error // the latest; nil if there is no outage
	first, last time.Time
}

// patience returns how much longer than the last failure a waiter keeps trying.
func (o *outage) patience(arrived time.Time) time.Duration {
	return storePatience - min(o.last.Sub(o.first), o.last.Sub(arrived))
}

// ForKey returns a Limiter that claims key in s against l, whose rate must be
// above 0.
func ForKey(s Store, key string, l Limit) (*KeyLimiter, error) {
	if s == nil {
		return nil, invalid("Store", "nil")
	}
	if err := l.Validate(); err != nil {
		return nil, err
	}
	if l.Rate.N == 0 {
		return nil, invalid("Rate", l.Rate.String()+", want above 0")
	}
	return &KeyLimiter{store: s, claim: Claim{Key: key, Limit: l}, turn: make(chan struct{}, 1)}, nil
}

// Wait is WaitN(ctx, 1).
func (k *KeyLimiter) Wait(ctx context.Context) error { return k.WaitN(ctx, 1) }

// WaitN blocks until the Store admits a cost of n, or ctx ends. A Store charges
// a cost all at once, so one above the limit's Burst, or a window's N, is
// [ErrTooLarge].
func (k *KeyLimiter) WaitN(ctx context.Context, n int) error {
	claim := k.claim
	claim.N = n
	quota := claim.Limit.Quota()
	switch err := ctx.Err(); {
	case err != nil || n == 0:
		return err
	case n < 0:
		return invalid("n", fmt.Sprintf("%d is negative", n))
	case n > quota:
		return fmt.Errorf("%w: %d, and at most %d fit", ErrTooLarge, n, quota)
	}

	var arrived time.Time // read only by those who wait
	select {
	case k.turn <- struct{}{}:
	default:
		arrived = time.Now()
		select {
		case k.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-k.turn }()
	return k.take(ctx, claim, arrived)
}

// take asks the Store until it admits the claim. The caller has the turn.
func (k *KeyLimiter) take(ctx context.Context, claim Claim, arrived time.Time) error {
	for backoff := firstBackoff; ctx.Err() == nil; {
		// A failure that another waiter saw counts too. A long line would otherwise
		// have to sit out one timeout of a hung Store after another.
		if !arrived.IsZero() && k.outage.err != nil && k.outage.patience(arrived) <= 0 {
			return fmt.Errorf("sluice: the store has failed for %v: %w", storePatience, k.outage.err)
		}
		d, err := k.store.Take(ctx, claim)
		pause := max(d.RetryAfter, 1)
		switch {
		case err == nil:
			k.outage.err, backoff = nil, firstBackoff
			if d.Allowed {
				return nil
			}
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrClosed), errors.Is(err, ErrInvalid), errors.Is(err, ErrTooLarge):
			return err
		default:
			now := time.Now()
			if k.outage.err == nil {
				k.outage.first = now
			}
			if k.outage.err, k.outage.last = err, now; arrived.IsZero() {
				arrived = now
			}
			if pause = min(backoff, k.outage.patience(arrived)); pause <= 0 {
				continue
			}
			backoff = min(2*backoff, maxBackoff)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
