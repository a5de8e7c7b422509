package fallback

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

const (
	shards = 256
	// A shard takes this many notes, a million in all, and as many again of counts
	// that are over half used. So invented keys do not crowd out a spent client.
	notesPerShard = 4096
	sweepEvery    = time.Minute
)

// note is what the shared Store last said of one count, and when. The tokens in use
// are at most used until retryAt, then at most after until resetAt, and then none.
type note struct {
	at, retryAt, resetAt time.Duration
	used, after          int
}

// inUse returns the most tokens of a window that can still be in use, and when
// that number next falls.
func (n note) inUse(now time.Duration) (tokens int, until time.Duration) {
	switch {
	case now >= n.resetAt:
		return 0, arith.Never
	case now >= n.retryAt:
		return n.after, n.resetAt
	}
	return n.used, n.retryAt
}

// shard holds some of the notes, by a hash of their count's name.
type shard struct {
	mu      sync.Mutex
	notes   map[uint64]note
	sweepAt time.Duration
	live    int // after the last sweep
}

// lock returns the id of c's count, and its shard, locked.
func (s *Store) lock(c sluice.Claim) (uint64, *shard) {
	id := maphash.String(s.seed, c.Key) + uint64(c.Limit.Algorithm)
	if c.Limit.Algorithm != sluice.TokenBucket {
		id ^= maphash.Comparable(s.seed, c.Limit.Rate.Per)
	}
	sh := &s.shards[id%shards]
	sh.mu.Lock()
	return id, sh
}

// Note records the shared Store's answer to a claim that was sent at the given time.
func (s *Store) Note(c sluice.Claim, d sluice.Decision, sent time.Time) {
	if c.Limit.Rate.N == 0 { // refused with no look at the count
		return
	}
	now, quota := time.Since(s.origin), c.Limit.Quota()
	n := note{at: now, used: quota - d.Remaining, resetAt: arith.Add(now, d.ResetAfter)}
	n.after = n.used
	if d.RetryAfter > 0 {
		n.retryAt, n.after = arith.Add(now, d.RetryAfter), quota-max(c.N, 1)
	}
	id, sh := s.lock(c)
	defer sh.mu.Unlock()
	sh.sweep(now)
	old, known := sh.notes[id]
	if known && old.at >= sent.Sub(s.origin) && old.used > n.used {
		return // the two calls overlapped, so either may be the later: keep the fuller
	}
	room := notesPerShard
	if n.used > quota/2 {
		room *= 2
	}
	if known || len(sh.notes) < room {
		sh.notes[id] = n
	}
}

// Refunded records that the shared Store has given a claim's charge back.
func (s *Store) Refunded(c sluice.Claim) {
	id, sh := s.lock(c)
	defer sh.mu.Unlock()
	if n, known := sh.notes[id]; known {
		n.used = max(n.used-c.N, 0)
		n.after = min(n.after, n.used)
		sh.notes[id] = n
	}
}

// sweep forgets the notes that have run out, now and then. It builds a new map,
// since a map never shrinks.
func (sh *shard) sweep(now time.Duration) {
	if now < sh.sweepAt && len(sh.notes) <= 2*sh.live+16 {
		return
	}
	live := map[uint64]note{}
	for id, n := range sh.notes {
		if now < n.resetAt {
			live[id] = n
		}
	}
	sh.notes, sh.live, sh.sweepAt = live, len(live), now+sweepEvery
}
