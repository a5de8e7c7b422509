package meter

import (
	"cmp"
	"context"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/memstore"
	"github.com/sluice/sluice/internal/reserve"
)

const defaultMaxKeys = 2_000_000

// StoreConfig holds the settings of a [Store].
type StoreConfig struct {
	// MaxKeys is the most counts held at once; 0 means 2 million. At MaxKeys a
	// claim that needs a new count fails with [sluice.ErrFull]: a live count is
	// never evicted, since that would reset its limit.
	MaxKeys int
}

// Store is a [sluice.Store] in memory: a count for each of any number of keys,
// each starting with its whole quota. It is safe for concurrent use. Close it
// when done.
//
// A count is forgotten about a second after all its tokens are back, and its
// memory is given back. The sweep runs on a timer, a few thousand keys at a time.
//
// Keys are not kept, so their length costs no memory. They are hashed with seeds
// that are random for each Store, and at the default MaxKeys 88 bits tell them
// apart: the odds that a new key shares a count in a full Store are under 1 in
// 10^20.
type Store struct {
	hook
	counts *memstore.Store
}

type hook = reserve.Hook

// NewStore returns an empty Store.
func NewStore(cfg StoreConfig) (*Store, error) {
	if err := check.NotNegative("MaxKeys", cfg.MaxKeys); err != nil {
		return nil, err
	}
	s := &Store{counts: memstore.New(cmp.Or(cfg.MaxKeys, defaultMaxKeys))}
	s.hook = reserve.Inside{Store: s.counts, Owner: s, InMemory: true, Room: s.counts.Room}.Hook()
	return s, nil
}

// Take charges the claim if the tokens in use, plus its cost, are within its own
// quota: Burst for a TokenBucket, Rate.N for a window. A refusal changes nothing.
//
// Remaining is the claim's quota less the tokens in use, and at least 0.
// RetryAfter and ResetAfter are rounded up to the nanosecond. A claim with a rate
// of 0 is refused whatever its cost, with no Remaining and both times one period.
//
// The errors are ctx's, [sluice.ErrInvalid], [sluice.ErrTooLarge],
// [sluice.ErrFull] and [sluice.ErrClosed].
func (s *Store) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return s.counts.Take(ctx, &c)
}

// TakeAll charges all the claims or none. Each Decision is as from [Store.Take],
// except that Allowed is the overall verdict: after a refusal, the claims that
// would have fitted have a RetryAfter of 0, and Remaining shows nothing charged.
//
// Claims on one count are each judged at the sum of their costs, so a sum past
// the quota of any of them is [sluice.ErrTooLarge]. A bucket then drains at the
// rate of the last of them. No claims give no decisions.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	return s.counts.TakeAll(ctx, cs)
}

// Peek returns what [Store.Take] would decide, but with Remaining and ResetAfter as
// they stand. It charges nothing and makes no count, so it never fails with
// [sluice.ErrFull].
func (s *Store) Peek(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	return limit.Peek(ctx, s.counts, c)
}

// Reset forgets the count that the claim would be charged to, which then has its
// whole quota. The claim's N does not matter, and the key's other counts stay.
func (s *Store) Reset(ctx context.Context, c sluice.Claim) error {
	return limit.Reset(ctx, s.counts, c)
}

// Len returns the number of counts held. A key has one for its bucket, and one
// for each window algorithm and period it is claimed with.
func (s *Store) Len() int { return s.counts.Len() }

// Stats counts the calls of Take and TakeAll that were Admitted, and those that
// were Refused by a limit or by MaxKeys. Each time that waiters ask counts likewise.
func (s *Store) Stats() sluice.Stats { return s.counts.Stats() }

// Close stops the sweep and forgets every count. Later claims fail with
// [sluice.ErrClosed]. It may be called repeatedly and concurrently.
func (s *Store) Close() { s.counts.Close() }
