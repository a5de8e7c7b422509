package redislimit

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
)

// Store is a [sluice.Store] whose counts are in Redis. It decides as meter.Store
// does, on the server's clock and to the microsecond. It is safe for concurrent
// use, and concurrent calls share round trips, so make one for the process.
//
// Each call takes a round trip. If Redis is far away, use a [Replica].
type Store struct {
	link   *link
	prefix string

	admitted, refused, failed atomic.Uint64
}

// New returns a Store that uses client, which stays the caller's to close. It
// does not connect, so it succeeds while Redis is down. Add the client's hooks first.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	if err := cfg.validate(client); err != nil {
		return nil, err
	}
	return &Store{link: newLink(client, cfg.timeout()), prefix: cfg.prefix()}, nil
}

// Take charges the claim if its limit admits it.
//
// The errors are ctx's, [sluice.ErrInvalid], [sluice.ErrTooLarge],
// [sluice.ErrClosed], and those of Redis; a timeout matches
// [os.ErrDeadlineExceeded]. A claim that Redis did not answer within Timeout may
// have been charged, but only once. One whose ctx ended first is refunded.
//
// A deadline of ctx is kept. A call that has the Store to itself notices a cancel
// only when its round trip ends, within Timeout, and then returns the answer if
// there is one.
func (s *Store) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	var d [1]sluice.Decision
	err := s.take(ctx, []sluice.Claim{c}, d[:])
	return d[0], err
}

// TakeAll charges all the claims or none. On one server that is atomic.
//
// On a Cluster or Ring, claims on several counts are checked in one round trip
// and charged in a second. If another caller took a count in between, the rest
// are refunded: for a moment they may refuse too much, but never admit too much.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	out := make([]sluice.Decision, len(cs))
	if err := s.take(ctx, cs, out); err != nil {
		return nil, err
	}
	return out, nil
}

func (s *Store) take(ctx context.Context, cs []sluice.Claim, out []sluice.Decision) error {
	ds, err := demands(ctx, make([]demand, 0, 4), cs)
	switch {
	case err != nil:
		return err
	case s.link.ctx.Err() != nil:
		return sluice.ErrClosed
	case len(ds) == 0:
		return nil
	}

	// A paused claim is refused here. The others are then only looked at.
	charge, asked := true, ds[:0]
	for _, d := range ds {
		if d.paused() {
			charge, out[d.place] = false, d.pause()
		} else {
			asked = append(asked, d)
		}
	}
	if s.link.sharded && slices.ContainsFunc(asked, func(d demand) bool { return d.id != asked[0].id }) {
		err = s.takeApart(ctx, asked, charge, out)
	} else if len(asked) > 0 {
		r := s.request(asked, charge)
		if err = s.link.call(ctx, r); err == nil {
			decide(out, asked, r)
		}
	}

	switch {
	case err == nil && out[0].Allowed:
		s.admitted.Add(1)
	case err == nil:
		s.refused.Add(1)
	case ctx.Err() == nil && !errors.Is(err, sluice.ErrClosed):
		s.failed.Add(1)
	}
	return err
}

// request returns the opTake that charges the demands, or only looks at them.
func (s *Store) request(ds []demand, charge bool) *request {
	r := newRequest(opTake, 0)
	if charge {
		r.args[argArgument] = 1
	}
	for i := range ds {
		d, cost := &ds[i], int64(0)
		if d.last {
			cost = d.cost
		}
		r.add(d.id.name(s.prefix), termsOf(d.limit), d.quota()-d.cost, cost)
	}
	return r
}

// decide fills in the decisions for the demands of a request that has its reply.
func decide(out []sluice.Decision, ds []demand, r *request) {
	for i := range ds {
		d := &ds[i]
		used, retryAfter, resetAfter := r.outcome(i, d.cost)
		out[d.place] = sluice.Decision{
			Allowed:    r.granted(),
			Remaining:  int(max(d.quota()-used, 0)),
			RetryAfter: retryAfter,
			ResetAfter: resetAfter,
		}
	}
}

// Stats counts the calls of Take and TakeAll that were Admitted, that were
// Refused, and that Failed because Redis did.
func (s *Store) Stats() sluice.Stats {
	return sluice.Stats{Admitted: s.admitted.Load(), Refused: s.refused.Load(), Failed: s.failed.Load()}
}

// Close fails queued and later calls with [sluice.ErrClosed]. Round trips under
// way cannot be interrupted, so on a frozen server it takes up to Timeout. It
// leaves the client open, and may be called repeatedly and concurrently.
func (s *Store) Close() { s.link.close() }
