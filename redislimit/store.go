package redislimit

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Store is a [sluice.Store] whose counts are in Redis. It decides as meter.Store
// does, on the server's clock and to the microsecond. It is safe for concurrent
// use, and concurrent calls share round trips, so make one for the process.
//
// Each call takes a round trip. If Redis is far away, use a [Replica].
type Store struct {
	hook
	client *script.Client
	tally  tally
}

// New returns a Store that uses client, which stays the caller's to close. It
// does not connect, so it succeeds while Redis is down. Add the client's hooks first.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	if err := cfg.validate(client); err != nil {
		return nil, err
	}
	return newStore(script.NewClient(client, script.Source(), cfg.prefix(), cfg.timeout())), nil
}

func newStore(client *script.Client) *Store {
	s := &Store{client: client, tally: tally{store: client}}
	s.hook = reserve.Inside{Store: &s.tally, Owner: s}.Hook()
	return s
}

// Take charges the claim if its limit admits it.
//
// The errors are ctx's, [sluice.ErrInvalid], [sluice.ErrTooLarge],
// [sluice.ErrClosed], and those of Redis; a timeout matches
// [os.ErrDeadlineExceeded]. A claim that was sent before Timeout passed or ctx
// ended may have been charged, but only once.
func (s *Store) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return limit.Take(ctx, &s.tally, c)
}

// TakeAll charges all the claims or none. On one server that is atomic.
//
// Where keys may not share a script, as on a Cluster, claims with several keys are
// checked in one round trip and charged in a second. If another caller took a count
// in between, the rest are refunded: for a moment they may refuse too much, but
// never admit too much.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	return limit.TakeAll(ctx, &s.tally, cs)
}

// Peek returns what Take would decide, but with Remaining and ResetAfter as they
// stand. It charges nothing and creates no key.
func (s *Store) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return limit.Peek(ctx, &s.tally, c)
}

// Reset forgets the claim's count, so that its whole quota is back. N is ignored.
func (s *Store) Reset(ctx context.Context, c sluice.Claim) error {
	return limit.Reset(ctx, &s.tally, c)
}

// Stats counts the calls of Take and TakeAll that were Admitted, that were Refused, and
// that Failed because Redis did. Each time that waiters ask counts likewise.
func (s *Store) Stats() sluice.Stats { return s.tally.stats() }

// Close fails waiting and later calls with [sluice.ErrClosed]. It returns when the
// round trips under way have ended, which takes at most Timeout. It leaves the client
// open, and may be called repeatedly and concurrently.
func (s *Store) Close() { s.client.Close() }
