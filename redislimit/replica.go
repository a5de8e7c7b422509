package redislimit

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/redislimit/internal/replica"
)

// Replica is a [sluice.Store] for a Redis that is far away. It decides in memory,
// and every SyncEvery it charges Redis with what it admitted and learns what the
// others did. It shares its counts with any [Store] of the same Prefix, and is
// safe for concurrent use.
//
// A Replica admits at most Slack of a limit that Redis has not yet charged. So
// all of them together overshoot by at most Replicas×Slack of the limit, and the
// excess is charged as soon as there is room. Remaining, RetryAfter and ResetAfter
// are estimates from the last exchange.
//
// Callers who wait, as on a KeyLimiter or a Quota, and claims that may be refunded
// are decided in Redis, as by a Store.
//
// After two failed exchanges it keeps to limit/Replicas, for those callers too, until
// Redis is back. docs/redis.md has an example of each rule.
type Replica struct {
	hook
	local *replica.Replica
	store *Store // on the same link, for what only Redis can do
}

// NewReplica returns a Replica that uses client, which stays the caller's to
// close. It does not connect, so it succeeds while Redis is down.
func NewReplica(client redis.UniversalClient, cfg ReplicaConfig) (*Replica, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	store, err := New(client, cfg.Config)
	if err != nil {
		return nil, err
	}
	local := replica.New(store.link, store.Booker, replica.Config{
		Prefix:    cfg.prefix(),
		SyncEvery: cmp.Or(cfg.SyncEvery, 100*time.Millisecond),
		Slack:     cmp.Or(cfg.Slack, 0.1),
		Replicas:  int64(cfg.Replicas),
	})
	r := &Replica{local: local, store: store}
	r.hook = hook{Self: r, Booker: local, Room: local.Room}
	return r, nil
}

// Take charges the claim if its limit admits it, as far as this Replica knows.
//
// It waits for Redis only if the claim fits its limit and the Slack is used up, until
// an exchange frees some. It refuses instead if exchanges fail or take longer than
// Timeout, after 2/Slack of them (at least twenty), or if SyncEvery is over ten
// times Timeout.
//
// The errors are ctx's, [sluice.ErrInvalid], [sluice.ErrTooLarge], [sluice.ErrClosed],
// and [sluice.ErrFull] for a new key past two million.
func (r *Replica) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	var d [1]sluice.Decision
	if err := r.local.Take(ctx, []sluice.Claim{c}, d[:]); err != nil {
		return sluice.Decision{}, err
	}
	return d[0], nil
}

// TakeAll charges all the claims or none, also on a Cluster.
func (r *Replica) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	if booking.TabOf(ctx) != nil && r.local.Watch(ctx, cs) { // only Redis can refund
		return r.store.TakeAll(ctx, cs)
	}
	out := make([]sluice.Decision, len(cs))
	if err := r.local.Take(ctx, cs, out); err != nil {
		return nil, err
	}
	return out, nil
}

// Peek returns what Take would decide, but with Remaining and ResetAfter as they
// stand. It charges nothing and does not ask Redis, so a key that this Replica has
// not lately charged looks unused.
func (r *Replica) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return r.local.Peek(ctx, c)
}

// Reset forgets the claim's count, here and in Redis, which it waits for. N is ignored.
// Other Replicas follow at their next exchange. If Redis fails, so does Reset.
func (r *Replica) Reset(ctx context.Context, c sluice.Claim) error {
	return r.local.Reset(ctx, c)
}

// Stats counts the calls that were Admitted and Refused, and the exchanges and round
// trips with Redis that Failed.
func (r *Replica) Stats() sluice.Stats {
	stats, direct := r.local.Stats(), r.store.Stats()
	stats.Admitted, stats.Refused, stats.Failed = stats.Admitted+direct.Admitted, stats.Refused+direct.Refused, stats.Failed+direct.Failed
	return stats
}

// Close fails later calls with [sluice.ErrClosed], and makes one last exchange,
// so that Redis is charged with what was admitted. If Redis is down, that takes a
// few times Timeout. It leaves the client open, and may be called repeatedly and
// concurrently.
func (r *Replica) Close() { r.local.Close() }
