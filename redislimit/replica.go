package redislimit

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/ring"
	"github.com/sluice/sluice/meter"
)

const maxAccounts = 2_000_000

// A Replica keeps an account (account.go) of each count. It decides from those in
// local.go, and settles them with Redis in sync.go.

// Replica is a [sluice.Store] for a Redis that is far away. It decides in memory,
// and every SyncEvery it charges Redis with what it admitted and learns what the
// others did. It shares its counts with any [Store] of the same Prefix, and is
// safe for concurrent use.
//
// A Replica admits at most Slack of a limit that Redis has not yet charged. So
// all of them together overshoot by at most Replicas×Slack of the limit, and the
// excess is charged as soon as there is room. It also follows that one Replica
// admits at most its Slack for each round trip: on a slow link, a limit with a
// short period or a small Burst needs more Slack to reach its whole rate.
//
// After two failed exchanges it keeps to limit/Replicas, until Redis is back.
//
// Remaining, RetryAfter and ResetAfter are estimates from the last exchange.
type Replica struct {
	link     *link
	prefix   string
	name     string // sets its receipts apart
	every    time.Duration
	slack    float64
	replicas int64
	start    time.Time
	own      *meter.Store // counts what this Replica admitted

	wake  chan struct{} // the first account has opened
	hurry chan struct{} // the next exchange should come early
	stop  chan struct{}
	done  chan struct{}

	mu        sync.Mutex
	accounts  map[countID]*account
	all       ring.Ring[*account] // in the order of the sweep
	queue     ring.Ring[*account] // for the next exchange
	serial    uint64
	nextReply time.Duration // when an exchange is next expected to end
	soonest   time.Duration // when it would end if hurried
	failures  int           // exchanges in a row in which nothing got through
	closed    bool
	stats     sluice.Stats
}

// NewReplica returns a Replica that uses client, which stays the caller's to
// close. It does not connect, so it succeeds while Redis is down.
func NewReplica(client redis.UniversalClient, cfg ReplicaConfig) (*Replica, error) {
	if err := cfg.validate(client); err != nil {
		return nil, err
	}
	own, err := meter.NewStore(meter.StoreConfig{MaxKeys: maxAccounts})
	if err != nil {
		return nil, err
	}
	r := &Replica{
		link:     newLink(client, cfg.timeout()),
		prefix:   cfg.prefix(),
		name:     rand.Text()[:16],
		every:    cmp.Or(cfg.SyncEvery, 100*time.Millisecond),
		slack:    cmp.Or(cfg.Slack, 0.1),
		replicas: int64(cfg.Replicas),
		start:    time.Now(),
		own:      own,
		wake:     make(chan struct{}, 1),
		hurry:    make(chan struct{}, 1),
		stop:     make(chan struct{}),
		done:     make(chan struct{}),
		accounts: make(map[countID]*account),
	}
	go r.run()
	return r, nil
}

// Take charges the claim if its limit admits it, as far as this Replica knows. It
// never waits for Redis. The errors are ctx's, [sluice.ErrInvalid],
// [sluice.ErrTooLarge], [sluice.ErrClosed], and [sluice.ErrFull] for a new key
// past two million.
func (r *Replica) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	var d [1]sluice.Decision
	if err := r.take(ctx, []sluice.Claim{c}, d[:]); err != nil {
		return sluice.Decision{}, err
	}
	return d[0], nil
}

// TakeAll charges all the claims or none, also on a Cluster.
func (r *Replica) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	out := make([]sluice.Decision, len(cs))
	if err := r.take(ctx, cs, out); err != nil {
		return nil, err
	}
	return out, nil
}

func (r *Replica) now() time.Duration { return time.Since(r.start) }

// Stats counts the calls of Take and TakeAll that were Admitted and Refused, and
// the exchanges with Redis that Failed.
func (r *Replica) Stats() sluice.Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
}

// Close fails later calls with [sluice.ErrClosed], and makes one last exchange,
// so that Redis is charged with what was admitted. If Redis is down, that takes a
// few times Timeout. It leaves the client open, and may be called repeatedly and
// concurrently.
func (r *Replica) Close() {
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		close(r.stop)
	}
	r.mu.Unlock()
	<-r.done
}
