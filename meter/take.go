package meter

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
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
	var d sluice.Decision
	if err := ctx.Err(); err != nil {
		return d, err
	}
	if err := validate(&c); err != nil {
		return d, err
	}
	l, n := &c.Limit, int64(max(c.N, 1))
	if n > int64(l.Quota()) && l.Rate.N > 0 {
		return d, tooLarge(uint64(n), l)
	}
	k := s.identify(&c)
	sh := &s.shards[k.shard]
	now := sh.lock(s.clock.now())
	defer sh.mu.Unlock()
	if s.closed.Load() {
		return d, sluice.ErrClosed
	}
	cnt := sh.find(k, l.Algorithm)
	if d.Allowed = judge(&d, cnt, l, n, now); !d.Allowed {
		sh.refused++
		d.ResetAfter = resetAfter(cnt, l, now)
		return d, nil
	}
	if cnt.missing() {
		if !s.makeRoom(1) {
			sh.refused++
			return sluice.Decision{}, s.errFull
		}
		cnt = sh.add(k, l.Algorithm, now)
	}
	sh.admitted++
	d.Remaining -= int(n)
	d.ResetAfter = s.charge(sh, cnt, l, n, now)
	return d, nil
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

// judge reports whether n fits, and fills in the Remaining and RetryAfter of the
// count as it stands.
func judge(d *sluice.Decision, cnt count, l *sluice.Limit, n int64, now time.Duration) bool {
	free := int64(l.Quota()) - cnt.advance(now)
	if l.Rate.N == 0 {
		d.RetryAfter = l.Rate.Per
		return false
	}
	d.Remaining = int(max(free, 0))
	if n > free {
		d.RetryAfter = cnt.due(int64(l.Quota())-n) - now
	}
	return n <= free
}

// resetAfter returns the ResetAfter of a claim that was not charged.
func resetAfter(cnt count, l *sluice.Limit, now time.Duration) time.Duration {
	if l.Rate.N == 0 {
		return l.Rate.Per
	}
	return max(cnt.due(0)-now, 0)
}

// charge charges a count of sh, and returns its ResetAfter.
func (s *Store) charge(sh *shard, cnt count, l *sluice.Limit, n int64, now time.Duration) time.Duration {
	cnt.charge(l, now, n)
	end := cnt.due(0)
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
