package memstore

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/expiring"
	"github.com/sluice/sluice/internal/limit"
)

// Book implements booking.Store.
func (s *Store) Book(ctx context.Context, req *booking.Request, reply *booking.Reply) error {
	if err := cmp.Or(ctx.Err(), req.Check()); err != nil {
		return err
	}
	key := s.hash(req.Key)
	sh := &s.shards[key.Shard]
	now := sh.lock(s.clock.Now())
	defer sh.mu.Unlock()
	if s.closed.Load() {
		return sluice.ErrClosed
	}
	if !s.addCounts(sh, key, req, now) {
		sh.refused++
		return s.errFull
	}
	// Only a refund or a new rate brings a count's end forward, but a sweep is cheap.
	s.sweepBy(sh, now, now)
	sh.line(key).Book(now, req, reply, func(l *booking.Limit) limit.Count {
		switch cnt := sh.find(s.named(key, l), sluice.Algorithm(l.Algorithm)); {
		case !cnt.Missing():
			return cnt
		case l.Algorithm == booking.TokenBucket: // it is not charged, so it need not be kept
			return limit.Count{Bucket: new(limit.Bucket)}
		}
		return limit.Count{Window: new(limit.Window)}
	})
	if len(reply.Grants) > 0 {
		sh.admitted++
	} else if len(req.Calls) > 0 {
		sh.refused++
	}
	return nil
}

// addCounts makes the counts that a request may charge, unless they would pass MaxKeys.
// It comes first, since adding one count moves the others.
func (s *Store) addCounts(sh *shard, key expiring.ID, req *booking.Request, now time.Duration) bool {
	type count struct {
		id        expiring.ID
		algorithm sluice.Algorithm
	}
	var missing []count
	need := func(l *booking.Limit) {
		c := count{s.named(key, l), sluice.Algorithm(l.Algorithm)}
		if sh.find(c.id, c.algorithm).Missing() && !slices.Contains(missing, c) {
			missing = append(missing, c)
		}
	}
	if len(req.Calls) > 0 {
		for i := range req.Limits {
			need(&req.Limits[i])
		}
	}
	for i := range req.Corrections {
		if c := &req.Corrections[i]; c.N > 0 {
			need(&c.Limit)
		}
	}
	if len(missing) > 0 && !s.makeRoom(int64(len(missing))) {
		return false
	}
	for _, c := range missing {
		sh.add(c.id, c.algorithm, now)
	}
	return true
}

// named returns the ID of the key's count for l.
func (s *Store) named(key expiring.ID, l *booking.Limit) expiring.ID {
	if l.Name != "" {
		key.Hash += maphash.String(s.seeds[0], l.Name) * 3 // not symmetric in key and name
	}
	return countOf(key, sluice.Algorithm(l.Algorithm), l.Rate.Per)
}

// lend charges a claim's count so that it can be refunded. It returns the receipt,
// and the count's ResetAfter.
func (s *Store) lend(sh *shard, cnt limit.Count, c *sluice.Claim, n int64, now time.Duration) (booking.Receipt, time.Duration) {
	l := booking.LimitOf(c.Limit)
	receipt := sh.line(s.hash(c.Key)).Charge(now, &l, cnt, n)
	end := cnt.Due(0)
	s.sweepBy(sh, end, now)
	return receipt, end - now
}
