package meter

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
)

const (
	defaultMaxKeys = 2_000_000
	keysPerShard   = 4096
	minShards      = 16
	maxShards      = 1 << 14
	sweepStint     = 500 * time.Microsecond
)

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
	clock   clock
	seeds   [2]maphash.Seed
	shards  []shard // a power of two of them
	maxKeys int64
	errFull error
	closed  atomic.Bool
	sweeper sweeper
	keys    atomic.Int64
}

// NewStore returns an empty Store.
func NewStore(cfg StoreConfig) (*Store, error) {
	if err := check.NotNegative("MaxKeys", cfg.MaxKeys); err != nil {
		return nil, err
	}
	maxKeys := cmp.Or(cfg.MaxKeys, defaultMaxKeys)
	shards := 1 << bits.Len(uint(maxKeys/keysPerShard))
	s := &Store{
		clock:   newClock(),
		seeds:   [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		shards:  make([]shard, min(max(shards, minShards), maxShards)),
		maxKeys: int64(maxKeys),
		errFull: fmt.Errorf("%w: the store holds its MaxKeys of %d", sluice.ErrFull, maxKeys),
	}
	for i := range s.shards {
		s.shards[i].firstEnd = arith.Never
	}
	s.sweeper.sweep = s.sweep
	s.sweeper.at.Store(int64(arith.Never))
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
	var d sluice.Decision
	if err := ctx.Err(); err != nil {
		return d, err
	}
	if err := validate(&c); err != nil {
		return d, err
	}
	l, n := &c.Limit, int64(max(c.N, 1))
	if n > quota(l) && l.Rate.N > 0 {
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
	free := quota(l) - cnt.advance(now)
	if l.Rate.N == 0 {
		d.RetryAfter = l.Rate.Per
		return false
	}
	d.Remaining = int(max(free, 0))
	if n > free {
		d.RetryAfter = cnt.due(quota(l)-n) - now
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
	var end time.Duration
	if b := cnt.bucket; b != nil {
		b.setRate(l.Rate)
		b.balance.Tokens -= n
		end = b.due(0)
	} else {
		cnt.window.charge(l, now, n)
		end = cnt.window.newest.back
	}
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

func (s *Store) sweep() {
	first, rested := arith.Never, s.clock.now()
	for i := 0; i < len(s.shards) && !s.closed.Load(); i++ {
		now := s.clock.now()
		if now-rested > sweepStint {
			runtime.Gosched() // callers may be waiting for this processor
			rested = s.clock.now()
		}
		removed, next := s.shards[i].sweep(now)
		first = min(first, next)
		s.keys.Add(int64(-removed))
	}
	s.sweeper.runBy(first, s.clock.now())
}

// Len returns the number of counts held. A key has one for its bucket, and one
// for each window algorithm and period it is claimed with.
func (s *Store) Len() int { return int(s.keys.Load()) }

// Stats counts the calls of Take and TakeAll that were Admitted, and those that
// were Refused by a limit or by MaxKeys.
func (s *Store) Stats() sluice.Stats {
	var stats sluice.Stats
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		stats.Admitted += sh.admitted
		stats.Refused += sh.refused
		sh.mu.Unlock()
	}
	return stats
}

// Close stops the sweep and forgets every count. Later claims fail with
// [sluice.ErrClosed]. It may be called repeatedly and concurrently.
func (s *Store) Close() {
	s.closed.Store(true)
	s.sweeper.stop()
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		s.keys.Add(int64(-sh.buckets.n - sh.windows.n))
		sh.buckets, sh.windows = table[bucket]{}, table[window]{}
		sh.mu.Unlock()
	}
}
