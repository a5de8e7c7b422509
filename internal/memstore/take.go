package memstore

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/expiring"
	"github.com/sluice/sluice/internal/limit"
)

// Take charges the claim if it fits.
func (s *Store) Take(ctx context.Context, c *sluice.Claim) (sluice.Decision, error) {
	if err := ctx.Err(); err != nil {
		return sluice.Decision{}, err
	}
	now := s.clock.Now()
	l, k := &c.Limit, s.hash(c.Key)
	sh := &s.shards[k.Shard]
	now = sh.lock(now)

	// A short cut for the commonest claim, which a bucket admits at the rate it has.
	// That shows the claim to be valid. The bucket's end only moves later, so the
	// sweeper need not know.
	if l.Algorithm == sluice.TokenBucket && l.Rate.N > 0 && c.N >= 0 && l.Burst > 0 {
		if b, n := sh.buckets.Find(k), int64(max(c.N, 1)); b != nil && b.Rate == l.Rate {
			b.Balance.Advance(l.Rate, now, 0, 0)
			if int64(l.Burst)+b.Tokens >= n {
				sh.admitted++
				b.Tokens -= n
				after := b.Balance
				sh.mu.Unlock() // before the division in Due
				return sluice.Decision{Allowed: true, Remaining: l.Burst + int(after.Tokens), ResetAfter: after.Due(l.Rate, 0) - now}, nil
			}
		}
	}
	d, err := s.take(sh, countOf(k, l.Algorithm, l.Rate.Per), c, now)
	sh.mu.Unlock()
	return d, err
}

// take decides one claim. Its shard is locked.
func (s *Store) take(sh *shard, k expiring.ID, c *sluice.Claim, now time.Duration) (sluice.Decision, error) {
	l := &c.Limit
	n, err := limit.Cost(c)
	if err != nil {
		return sluice.Decision{}, err
	}
	if s.closed.Load() {
		return sluice.Decision{}, sluice.ErrClosed
	}
	cnt := sh.find(k, l.Algorithm)
	free, fits := judge(cnt, l, n, now)
	if !fits {
		sh.refused++
		return uncharged(cnt, l, n, free, now), nil
	}
	if cnt.Missing() {
		if !s.makeRoom(1) {
			sh.refused++
			return sluice.Decision{}, s.errFull
		}
		cnt = sh.add(k, l.Algorithm, now)
	}
	sh.admitted++
	return sluice.Decision{Allowed: true, Remaining: int(free - n), ResetAfter: s.charge(sh, cnt, l, n, now)}, nil
}

// Peek judges the claim, and charges nothing.
func (s *Store) Peek(ctx context.Context, c *sluice.Claim) (sluice.Decision, error) {
	n, err := cost(ctx, c)
	if err != nil {
		return sluice.Decision{}, err
	}
	k := s.identify(c)
	sh := &s.shards[k.Shard]
	now := sh.lock(s.clock.Now())
	defer sh.mu.Unlock()
	if s.closed.Load() {
		return sluice.Decision{}, sluice.ErrClosed
	}
	cnt := sh.find(k, c.Limit.Algorithm)
	free, fits := judge(cnt, &c.Limit, n, now)
	d := uncharged(cnt, &c.Limit, n, free, now)
	d.Allowed = fits
	return d, nil
}

// Reset forgets the claim's count.
func (s *Store) Reset(ctx context.Context, c sluice.Claim) error {
	c.N = 0
	if _, err := cost(ctx, &c); err != nil {
		return err
	}
	l, key := booking.LimitOf(c.Limit), s.hash(c.Key)
	sh := &s.shards[key.Shard]
	now := sh.lock(s.clock.Now())
	defer sh.mu.Unlock()
	if s.closed.Load() {
		return sluice.ErrClosed
	}
	if ln := sh.lines.Find(key); ln != nil {
		(*ln).Forget(l.ID())
	}
	if sh.remove(s.identify(&c), c.Limit.Algorithm) {
		s.keys.Add(-1)
		s.sweepBy(sh, now, now) // which gives the memory back
	}
	return nil
}

// cost checks a call, and returns its cost.
func cost(ctx context.Context, c *sluice.Claim) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return limit.Cost(c)
}

// hash returns the ID of a key. All that is kept for the key is in that ID's shard.
func (s *Store) hash(key string) expiring.ID {
	more := maphash.String(s.seeds[1], key)
	return expiring.ID{Hash: maphash.String(s.seeds[0], key), Shard: uint16(more>>16) & uint16(len(s.shards)-1), Tag: uint16(more) | 1<<15}
}

// identify returns the ID of the claim's count.
func (s *Store) identify(c *sluice.Claim) expiring.ID {
	return countOf(s.hash(c.Key), c.Limit.Algorithm, c.Limit.Rate.Per)
}

// countOf turns the ID of a key into that of one of its counts.
func countOf(key expiring.ID, a sluice.Algorithm, per time.Duration) expiring.ID {
	if a != sluice.TokenBucket {
		// An odd factor maps distinct periods to distinct, scattered hashes.
		key.Hash += uint64(per) * 0x9e3779b97f4a7c15
		key.Tag ^= uint16(a)
	}
	return key
}

// judge advances the count to now. It returns how many tokens l leaves free, which
// may be below 0, and whether n fits.
func judge(cnt limit.Count, l *sluice.Limit, n int64, now time.Duration) (free int64, fits bool) {
	free = int64(l.Quota()) - cnt.Advance(now)
	return free, n <= free && l.Rate.N > 0
}

// uncharged returns the Decision for a claim that was judged, and not charged.
func uncharged(cnt limit.Count, l *sluice.Limit, n, free int64, now time.Duration) sluice.Decision {
	if l.Rate.N == 0 {
		return sluice.Decision{RetryAfter: l.Rate.Per, ResetAfter: l.Rate.Per}
	}
	d := sluice.Decision{Remaining: int(max(free, 0)), ResetAfter: max(cnt.Due(0)-now, 0)}
	if n > free {
		d.RetryAfter = cnt.Due(int64(l.Quota())-n) - now
	}
	return d
}

// charge charges a count of sh, and returns its ResetAfter.
func (s *Store) charge(sh *shard, cnt limit.Count, l *sluice.Limit, n int64, now time.Duration) time.Duration {
	cnt.Charge(l, now, n)
	end := cnt.Due(0)
	s.sweepBy(sh, end, now)
	return end - now
}

// sweepBy notes that something in sh ends at the given time.
func (s *Store) sweepBy(sh *shard, end, now time.Duration) {
	if end < sh.firstEnd {
		sh.firstEnd = end
		s.sweeper.RunBy(end, now)
	}
}

// makeRoom counts n new keys, unless they would pass MaxKeys.
func (s *Store) makeRoom(n int64) bool {
	for {
		keys := s.keys.Load()
		if n > s.maxKeys-keys {
			return false
		}
		if s.keys.CompareAndSwap(keys, keys+n) {
			return true
		}
	}
}
