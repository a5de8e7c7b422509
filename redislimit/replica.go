package redislimit

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/replica"
	"github.com/sluice/sluice/redislimit/internal/script"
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
	tally tally
}

// NewReplica returns a Replica that uses client, which stays the caller's to
// close. It does not connect, so it succeeds while Redis is down.
func NewReplica(client redis.UniversalClient, cfg ReplicaConfig) (*Replica, error) {
	if err := cmp.Or(cfg.validate(), cfg.Config.validate(client)); err != nil {
		return nil, err
	}
	local := replica.New(script.NewClient(client, script.Source(), cfg.prefix(), cfg.timeout()), replica.Config{
		SyncEvery: cmp.Or(cfg.SyncEvery, 100*time.Millisecond),
		Slack:     cmp.Or(cfg.Slack, 0.1),
		Replicas:  int64(cfg.Replicas),
	})
	r := &Replica{local: local, tally: tally{store: local}}
	r.hook = reserve.Inside{Store: &r.tally, Owner: r, Room: local.Room}.Hook()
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
	return limit.Take(ctx, &r.tally, c)
}

// TakeAll charges all the claims or none, also on a Cluster.
func (r *Replica) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	return limit.TakeAll(ctx, &r.tally, cs)
}

// Peek returns what Take would decide, but with Remaining and ResetAfter as they
// stand. It charges nothing and does not ask Redis, so a key that this Replica has
// not lately charged looks unused.
func (r *Replica) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return limit.Peek(ctx, &r.tally, c)
}

// Reset forgets the claim's count, here and in Redis, which it waits for. N is ignored.
// Other Replicas follow at their next exchange. If Redis fails, so does Reset.
func (r *Replica) Reset(ctx context.Context, c sluice.Claim) error {
	return limit.Reset(ctx, &r.tally, c)
}

// Stats counts the calls that were Admitted and Refused, and the exchanges and round
// trips with Redis that Failed.
func (r *Replica) Stats() sluice.Stats {
	stats := r.tally.stats()
	stats.Failed += r.local.FailedExchanges()
	return stats
}

// Close fails later calls with [sluice.ErrClosed], and makes one last exchange,
// so that Redis is charged with what was admitted. If Redis is down, that takes a
// few times Timeout. It leaves the client open, and may be called repeatedly and
// concurrently.
func (r *Replica) Close() { r.local.Close() }
