package memstore

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// Take is limit.Take, several times faster for a lone claim that is valid and follows no
// calendar. A server makes one for each request. It leaves anything else to limit.Take.
func (s *Store) Take(ctx context.Context, c *sluice.Claim) (sluice.Decision, error) {
	if l := &c.Limit; ordinary(l) && c.N >= 0 && c.N <= l.Quota() && ctx.Err() == nil {
		now := s.clock.Now()
		k := withPeriod(s.keyID(c.Key), reserve.Algorithm(l.Algorithm), l.Rate.Per)
		sh := &s.shards[k.shard]
		d, ok := s.take(sh, k, l, int64(max(c.N, 1)), sh.lock(now))
		sh.mu.Unlock()
		if ok {
			return d, nil
		}
	}
	return limit.Take(ctx, s, *c)
}

func ordinary(l *sluice.Limit) bool {
	if l.Rate.N <= 0 || l.Rate.Per <= 0 || l.Zone != "" {
		return false
	}
	switch l.Algorithm {
	case sluice.TokenBucket:
		return l.Burst > 0
	case sluice.FixedWindow:
		return l.Burst == 0 && l.Rate.Per < sluice.Month
	case sluice.SlidingWindow, sluice.SlidingLog:
		return l.Burst == 0
	}
	return false
}

// take decides a claim whose shard is locked. It fails if the Store is closed or full.
func (s *Store) take(sh *shard, k id, l *sluice.Limit, n int64, now time.Duration) (_ sluice.Decision, ok bool) {
	count := sh.find(k, reserve.Algorithm(l.Algorithm))
	if count.Missing() {
		if s.closed.Load() {
			return sluice.Decision{}, false
		}
		if s.keys.Add(1) > s.maxKeys {
			s.keys.Add(-1)
			return sluice.Decision{}, false
		}
		count = sh.add(k, reserve.Algorithm(l.Algorithm), now)
	}
	quota := int64(l.Quota())
	free := quota - count.Advance(now)
	if n > free {
		sh.refused++
		return sluice.Decision{Remaining: int(max(free, 0)), RetryAfter: count.Due(quota-n) - now, ResetAfter: count.Due(0) - now}, true
	}
	sh.admitted++
	if b := count.Bucket; b != nil {
		b.SetRate(l.Rate)
		b.Tokens -= n
	} else {
		count.Window.Charge(l, now, n)
	}
	end := count.Due(0)
	s.sweepBy(sh, end, now)
	return sluice.Decision{Allowed: true, Remaining: int(free - n), ResetAfter: end - now}, true
}
