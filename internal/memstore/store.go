// Package memstore is the Store in memory. Keys are hashed into shards, each with
// its own lock and tables. The counting itself is package limit's.
package memstore

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

const (
	keysPerShard = 4096
	minShards    = 16
	maxShards    = 1 << 14
	sweepStint   = 500 * time.Microsecond
)

// Store is what meter.Store is made of, and is documented there. It is also a
// reserve.Store.
type Store struct {
	clock   pace.Origin
	seeds   [2]maphash.Seed
	shards  []shard // a power of two of them
	maxKeys int64
	errFull error
	closed  atomic.Bool
	sweeper *sweeper
	keys    atomic.Int64
}

// New returns an empty Store that holds at most maxKeys counts, which is above 0.
func New(maxKeys int) *Store {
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
	s.sweeper = newSweeper(s.sweep)
	return s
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

// sweepBy notes that something in sh ends at the given time.
func (s *Store) sweepBy(sh *shard, end, now time.Duration) {
	if end < sh.firstEnd {
		sh.firstEnd = end
		s.sweeper.runBy(end, now)
	}
}

// Len returns the number of counts held.
func (s *Store) Len() int { return int(s.keys.Load()) }

// Room returns how many more counts fit, and how many fit in all.
func (s *Store) Room() (free, total int) { return int(s.maxKeys - s.keys.Load()), int(s.maxKeys) }

// Stats adds up the shards.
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

// Close stops the sweep and forgets everything.
func (s *Store) Close() {
	s.closed.Store(true)
	s.sweeper.stop()
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		s.keys.Add(int64(-sh.buckets.n - sh.windows.n))
		sh.tables = tables{}
		sh.mu.Unlock()
	}
}
