package redislimit

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/redislimit/internal/link"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Store is a [sluice.Store] whose counts are in Redis. It decides as meter.Store
// does, on the server's clock and to the microsecond. It is safe for concurrent
// use, and concurrent calls share round trips, so make one for the process.
//
// Each call takes a round trip. If Redis is far away, use a [Replica].
type Store struct {
	hook
	link   *link.Link
	prefix string

	admitted, refused, failed atomic.Uint64
}

// New returns a Store that uses client, which stays the caller's to close. It
// does not connect, so it succeeds while Redis is down. Add the client's hooks first.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	if err := cfg.validate(client); err != nil {
		return nil, err
	}
	s := &Store{link: link.New(client, script.Source(), cfg.timeout()), prefix: cfg.prefix()}
	s.hook = hook{Self: s, Booker: (*booker)(s)}
	return s, nil
}

// Take charges the claim if its limit admits it.
//
// The errors are ctx's, [sluice.ErrInvalid], [sluice.ErrTooLarge],
// [sluice.ErrClosed], and those of Redis; a timeout matches
// [os.ErrDeadlineExceeded]. A claim that Redis did not answer within Timeout may
// have been charged, but only once. One whose ctx ended first is refunded.
func (s *Store) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	var d [1]sluice.Decision
	err := s.take(ctx, []sluice.Claim{c}, d[:], nil)
	return d[0], err
}

// TakeAll charges all the claims or none. On one server that is atomic.
//
// Where keys may not share a script, as on a Cluster, claims on several counts are
// checked in one round trip and charged in a second. If another caller took a count
// in between, the rest are refunded: for a moment they may refuse too much, but
// never admit too much.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	out := make([]sluice.Decision, len(cs))
	tab := booking.TabOf(ctx)
	var charges []booking.Charge
	if tab != nil {
		charges = limit.Charges(cs)
	}
	if err := s.take(ctx, cs, out, charges); err != nil {
		return nil, err
	}
	if len(charges) > 0 && out[0].Allowed {
		tab.Store, tab.Charges = s.Booker, charges
	}
	return out, nil
}

// Peek returns what Take would decide, but with Remaining and ResetAfter as they
// stand. It charges nothing and creates no key.
func (s *Store) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	var d [1]sluice.Decision
	ds, err := script.Demands(ctx, nil, []sluice.Claim{c})
	if err == nil {
		err = s.decide(ctx, ds, false, d[:], nil)
	}
	return d[0], err
}

// Reset forgets the claim's count, so that its whole quota is back. N is ignored.
func (s *Store) Reset(ctx context.Context, c sluice.Claim) error {
	id, err := script.Count(ctx, c)
	if err != nil {
		return err
	}
	return s.link.Call(ctx, script.Reset(s.prefix, id))
}

func (s *Store) take(ctx context.Context, cs []sluice.Claim, out []sluice.Decision, charges []booking.Charge) error {
	ds, err := script.Demands(ctx, make([]script.Demand, 0, 4), cs)
	if err != nil {
		return err
	}
	if err = s.decide(ctx, ds, true, out, charges); len(out) > 0 {
		s.count(ctx, out[0].Allowed, err)
	}
	return err
}

// count enters the outcome of a call in the Stats.
func (s *Store) count(ctx context.Context, admitted bool, err error) {
	switch {
	case err == nil && admitted:
		s.admitted.Add(1)
	case err == nil:
		s.refused.Add(1)
	case ctx.Err() == nil && !errors.Is(err, sluice.ErrClosed):
		s.failed.Add(1)
	}
}

// decide finds out whether the demands all fit, and may charge them if so. With
// charges to fill in, it charges them so that they can be refunded.
func (s *Store) decide(ctx context.Context, ds []script.Demand, charge bool, out []sluice.Decision, charges []booking.Charge) error {
	if s.link.Closed() {
		return sluice.ErrClosed
	}
	// A paused claim is refused here. The others are then only looked at.
	open, asked := true, ds[:0]
	for _, d := range ds {
		if d.Paused() {
			open, out[d.Place] = false, d.Pause()
		} else {
			asked = append(asked, d)
		}
	}
	if len(asked) == 0 {
		return nil
	}
	several := slices.ContainsFunc(asked, func(d script.Demand) bool { return d.ID != asked[0].ID })
	if !several || !s.link.Apart() {
		r := s.request(asked, charge && open, charges)
		err := s.link.Call(ctx, r)
		if err == nil {
			script.Decide(out, asked, r, open && script.Fits(r))
			script.Receipts(charges, asked, r)
		}
		if !several || !errors.Is(err, link.ErrApart) {
			return err
		}
	}
	return s.takeApart(ctx, asked, charge && open, out, charges)
}

func (s *Store) request(ds []script.Demand, charge bool, charges []booking.Charge) *link.Request {
	if charge && charges != nil {
		return script.Lend(s.prefix, ds)
	}
	return script.Take(s.prefix, ds, charge)
}

// Stats counts the calls of Take and TakeAll that were Admitted, that were
// Refused, and that Failed because Redis did.
func (s *Store) Stats() sluice.Stats {
	return sluice.Stats{Admitted: s.admitted.Load(), Refused: s.refused.Load(), Failed: s.failed.Load()}
}

// Close fails waiting and later calls with [sluice.ErrClosed]. It returns when the
// round trips under way have ended, and cancelled calls have been refunded. Each of
// the two takes at most Timeout. It leaves the client open, and may be called
// repeatedly and concurrently.
func (s *Store) Close() { s.link.Close() }
