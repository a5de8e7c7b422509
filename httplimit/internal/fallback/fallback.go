// Package fallback counts in memory while a shared Store fails. It goes on from
// what that Store last said of each count, so a stall gives nobody a fresh quota.
package fallback

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// Store adds its notes of the shared counts to local ones.
type Store struct {
	local  reserve.Store
	origin time.Time
	seed   maphash.Seed
	shards [shards]shard
}

// New returns a Store that counts in local.
func New(local reserve.Store) *Store {
	return &Store{local: local, origin: time.Now(), seed: maphash.MakeSeed()}
}

// Decide is TakeAll in memory. The tokens that a window had in use come back when
// the note says, and until then its limit is smaller by that many.
func (s *Store) Decide(ctx context.Context, cs []sluice.Claim, refundable bool) ([]sluice.Decision, limit.Booking, error) {
	now := time.Since(s.origin)
	smaller, notes := slices.Clone(cs), make([]note, len(cs))
	for i, c := range cs {
		notes[i] = s.recall(c, now)
		used, _ := notes[i].inUse(now)
		rate := &smaller[i].Limit.Rate
		rate.N -= used
		if used > 0 && rate.N < max(c.N, 1) {
			rate.N = 0 // which refuses, where too small a quota would be an error
		}
	}
	ds := make([]sluice.Decision, len(cs))
	booking, err := limit.Decide(ctx, s.local, limit.Mode{Refundable: refundable}, smaller, ds)
	if err != nil {
		return nil, booking, err
	}
	for i := range ds {
		if used, until := notes[i].inUse(now); used > 0 {
			ds[i].ResetAfter = max(ds[i].ResetAfter, notes[i].resetAt-now)
			if smaller[i].Limit.Rate.N == 0 {
				ds[i].RetryAfter, ds[i].ResetAfter = until-now, notes[i].resetAt-now
			}
			ds[i].RetryAfter = min(ds[i].RetryAfter, until-now)
		}
	}
	return ds, booking, nil
}

// Refund gives back a claim that Decide admitted as refundable.
func (s *Store) Refund(ctx context.Context, c sluice.Claim, start time.Duration) error {
	return limit.Refund(ctx, s.local, c, start)
}

// recall returns the note of a window. A bucket's tokens come back at one pace
// wherever they were taken, so its note is moved into the local count instead.
func (s *Store) recall(c sluice.Claim, now time.Duration) note {
	if c.Limit.Rate.N == 0 {
		return note{}
	}
	id, sh := s.lock(c)
	defer sh.mu.Unlock()
	n := sh.notes[id]
	if c.Limit.Algorithm != sluice.TokenBucket {
		return n
	}
	delete(sh.notes, id)
	if now < n.resetAt {
		s.spend(c, n, now)
	}
	return note{}
}

// spend takes from a local bucket the tokens that the shared one still had in use.
// It drops errors, since the claim itself is about to meet them.
func (s *Store) spend(c sluice.Claim, n note, now time.Duration) {
	rate, burst := c.Limit.Rate, c.Limit.Burst
	toRefill, _ := arith.MulDiv(int64(n.resetAt-now-1), int64(rate.N), int64(rate.Per)-1, int64(rate.Per)) // rounded up
	used := int(min(toRefill, int64(n.used), int64(burst)))
	c.N = 1
	local, err := limit.Peek(context.Background(), s.local, c)
	c.N = used - (burst - local.Remaining) // an earlier outage may have left some of them here
	if err == nil && c.N > 0 {
		_, _ = limit.Take(context.Background(), s.local, c)
	}
}

// Close forgets the notes.
func (s *Store) Close() {
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		sh.notes, sh.sweepAt = nil, 0
		sh.mu.Unlock()
	}
}
