package memstore

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/expiring"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/spin"
)

// A shard is one lock's share of a Store: few enough keys that sweeping or
// growing it holds nobody up for long.
type shard struct {
	mu                spin.Mutex
	now               time.Duration // the latest time any holder of mu has brought
	firstEnd          time.Duration // no count ends before this
	admitted, refused uint64
	buckets           expiring.Table[limit.Bucket]
	windows           expiring.Table[limit.Window]
	lines             expiring.Table[*limit.Line] // of the keys that are waited on or refunded
	_                 [48]byte                    // keeps neighbours off each other's cache lines
}

// lock locks the shard, and returns the time to decide at. The clock is read
// outside the lock, so now may be older than what the last holder saw.
func (sh *shard) lock(now time.Duration) time.Duration {
	sh.mu.Lock()
	sh.now = max(sh.now, now)
	return sh.now
}

func (sh *shard) find(k expiring.ID, a sluice.Algorithm) limit.Count {
	if a == sluice.TokenBucket {
		return limit.Count{Bucket: sh.buckets.Find(k)}
	}
	return limit.Count{Window: sh.windows.Find(k)}
}

// add returns a new count for k, advanced to now.
func (sh *shard) add(k expiring.ID, a sluice.Algorithm, now time.Duration) limit.Count {
	if a == sluice.TokenBucket {
		b := sh.buckets.Add(k)
		b.At = now
		return limit.Count{Bucket: b}
	}
	return limit.Count{Window: sh.windows.Add(k)}
}

// remove forgets a count, and reports whether there was one.
func (sh *shard) remove(k expiring.ID, a sluice.Algorithm) bool {
	if a == sluice.TokenBucket {
		return sh.buckets.Remove(k)
	}
	return sh.windows.Remove(k)
}

// line returns the Line of a key, which may be new.
func (sh *shard) line(key expiring.ID) *limit.Line {
	ln := sh.lines.Find(key)
	if ln == nil {
		ln = sh.lines.Add(key)
		*ln = new(limit.Line)
	}
	return *ln
}

// sweep forgets the counts with no tokens in use. It returns how many they were,
// and when to sweep next.
func (sh *shard) sweep(now time.Duration) (removed int, next time.Duration) {
	now = sh.lock(now)
	defer sh.mu.Unlock()
	if sh.firstEnd > now {
		return 0, sh.firstEnd
	}
	buckets, bucketEnd := sh.buckets.Sweep(now, func(b *limit.Bucket) time.Duration { return b.Due(0) })
	windows, windowEnd := sh.windows.Sweep(now, func(w *limit.Window) time.Duration { return w.Due(0) })
	_, lineEnd := sh.lines.Sweep(now, func(ln **limit.Line) time.Duration { return (*ln).End() })
	sh.firstEnd = min(bucketEnd, windowEnd, lineEnd)
	return buckets + windows, sh.firstEnd
}
