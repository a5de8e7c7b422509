package meter

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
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
	clock   pace.Origin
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
		clock:   pace.Unix(),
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

func (s *Store) sweep() {
	first, rested := arith.Never, s.clock.Now()
	for i := 0; i < len(s.shards) && !s.closed.Load(); i++ {
		now := s.clock.Now()
		if now-rested > sweepStint {
			runtime.Gosched() // callers may be waiting for this processor
			rested = s.clock.Now()
		}
		removed, next := s.shards[i].sweep(now)
		first = min(first, next)
		s.keys.Add(int64(-removed))
	}
	s.sweeper.runBy(first, s.clock.Now())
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
		sh.buckets, sh.windows = table[limit.Bucket]{}, table[limit.Window]{}
		sh.mu.Unlock()
	}
}
