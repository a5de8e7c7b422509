package memstore

import (
	"context"
	"slices"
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
	return sluice.Decision{Allowed: true, Remaining: int(free - n), ResetAfter: s.charge(sh, count, l, n, now)}, true
}

// charge charges a count that has been advanced to now, and returns how long until it is empty.
func (s *Store) charge(sh *shard, count limit.Count, l *sluice.Limit, n int64, now time.Duration) time.Duration {
	if b := count.Bucket; b != nil {
		b.SetRate(l.Rate)
		b.Tokens -= n
	} else {
		count.Window.Charge(l, now, n)
	}
	end := count.Due(0)
	s.sweepBy(sh, end, now)
	return end - now
}

// fewClaims is the most that TakeAll's short cut takes.
const fewClaims = 4

// TakeAll is limit.TakeAll, faster for a request that matches a few of a server's rules.
// It admits claims on different counts that the Store already has, and leaves anything else to limit.TakeAll.
func (s *Store) TakeAll(ctx context.Context, cs []sluice.Claim) ([]sluice.Decision, error) {
	few := len(cs) > 0 && len(cs) <= fewClaims
	if !few || ctx.Err() != nil || limit.TabOf(ctx) != nil {
		return limit.TakeAll(ctx, s, cs)
	}
	ids := make([]id, 0, fewClaims)
	for i := range cs {
		c := &cs[i]
		k := withPeriod(s.keyID(c.Key), reserve.Algorithm(c.Limit.Algorithm), c.Limit.Rate.Per)
		if !ordinary(&c.Limit) || c.N < 0 || slices.Contains(ids, k) {
			return limit.TakeAll(ctx, s, cs)
		}
		ids = append(ids, k)
	}
	ds := make([]sluice.Decision, len(cs))
	shards, now := s.lockAll(ids, make([]uint16, 0, fewClaims))
	admitted := s.admitAll(ids, cs, ds, now)
	s.unlockAll(shards, now)
	if !admitted {
		return limit.TakeAll(ctx, s, cs)
	}
	return ds, nil
}

// admitAll charges claims whose shards are locked, if they all have counts and fit.
func (s *Store) admitAll(ids []id, cs []sluice.Claim, ds []sluice.Decision, now time.Duration) bool {
	var counts [fewClaims]limit.Count
	for i, k := range ids {
		c := &cs[i]
		counts[i] = s.shards[k.shard].find(k, reserve.Algorithm(c.Limit.Algorithm))
		free, n := int64(c.Limit.Quota())-counts[i].Advance(now), int64(max(c.N, 1))
		if counts[i].Missing() || n > free {
			return false
		}
		ds[i].Allowed, ds[i].Remaining = true, int(free-n)
	}
	for i, k := range ids {
		ds[i].ResetAfter = s.charge(&s.shards[k.shard], counts[i], &cs[i].Limit, int64(max(cs[i].N, 1)), now)
	}
	s.shards[ids[0].shard].admitted++
	return true
}
