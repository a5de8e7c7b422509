package meter

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
)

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
	if err := ctx.Err(); err != nil {
		return sluice.Decision{}, err
	}
	if err := validate(&c); err != nil {
		return sluice.Decision{}, err
	}
	l, n := &c.Limit, int64(max(c.N, 1))
	if n > int64(l.Quota()) && l.Rate.N > 0 {
		return sluice.Decision{}, limit.TooLarge(uint64(n), l)
	}
	k := s.identify(&c)
	sh := &s.shards[k.shard]
	d, err := s.take(sh, k, l, n, sh.lock(s.clock.Now()))
	sh.mu.Unlock()
	return d, err
}

// take decides one claim. Its shard is locked.
func (s *Store) take(sh *shard, k id, l *sluice.Limit, n int64, now time.Duration) (sluice.Decision, error) {
	if s.closed.Load() {
		return sluice.Decision{}, sluice.ErrClosed
	}
	// A short cut for the commonest claim, which a bucket admits at the rate it has.
	// Its end only moves later, so the sweeper need not know.
	if l.Algorithm == sluice.TokenBucket {
		if b := sh.buckets.find(k); b != nil && b.Rate == l.Rate {
			if left := int64(l.Burst) - n - b.Advance(now, 0, 0); left >= 0 {
				sh.admitted++
				b.Tokens -= n
				return sluice.Decision{Allowed: true, Remaining: int(left), ResetAfter: b.Due(0) - now}, nil
			}
		}
	}
	cnt := sh.find(k, l.Algorithm)
	free, fits := judge(cnt, l, n, now)
	if !fits {
		sh.refused++
		return refusal(cnt, l, n, free, now), nil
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

func validate(c *sluice.Claim) error {
	if c.N < 0 {
		return check.NotNegative("N", c.N)
	}
	return c.Limit.Validate()
}

// identify returns the id of the claim's count.
func (s *Store) identify(c *sluice.Claim) id {
	hash, more := maphash.String(s.seeds[0], c.Key), maphash.String(s.seeds[1], c.Key)
	if c.Limit.Algorithm != sluice.TokenBucket {
		// An odd factor maps distinct periods to distinct, scattered hashes.
		hash += uint64(c.Limit.Rate.Per) * 0x9e3779b97f4a7c15
	}
	return id{
		hash:  hash,
		shard: uint16(more>>16) & uint16(len(s.shards)-1),
		tag:   (uint16(more) + uint16(c.Limit.Algorithm)) | 1<<15,
	}
}

// judge advances the count to now. It returns how many tokens l leaves free, which
// may be below 0, and whether n fits.
func judge(cnt limit.Count, l *sluice.Limit, n int64, now time.Duration) (free int64, fits bool) {
	free = int64(l.Quota()) - cnt.Advance(now)
	return free, n <= free && l.Rate.N > 0
}

// refusal returns the Decision for a claim that was judged, and not charged.
func refusal(cnt limit.Count, l *sluice.Limit, n, free int64, now time.Duration) sluice.Decision {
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
	if end < sh.firstEnd {
		sh.firstEnd = end
		s.sweeper.runBy(end, now)
	}
	return end - now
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
