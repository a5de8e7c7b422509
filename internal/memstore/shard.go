package memstore

import (
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/spin"
)

// A shard is one lock's share of a Store: few enough keys that sweeping or
// growing it holds nobody up for long.
type shard struct {
	mu                spin.Mutex
	now               time.Duration // the latest time any holder of mu has brought
	firstEnd          time.Duration // nothing in it ends before this
	admitted, refused uint64
	tables
	_ [56]byte // keeps neighbours off each other's cache lines
}

type tables struct {
	buckets table[limit.Bucket]
	windows table[limit.Window]
	notes   table[*notes]        // of the counts that are waited on or refunded
	pauses  table[time.Duration] // when each ends
}

type notes struct {
	limit.Notes
	expires time.Duration
}

// lock locks the shard, and returns the time to decide at. The clock is read
// outside the lock, so now may be older than what the last holder saw.
func (sh *shard) lock(now time.Duration) time.Duration {
	sh.mu.Lock()
	sh.now = max(sh.now, now)
	return sh.now
}

func (sh *shard) find(k id, a reserve.Algorithm) limit.Count {
	if a == reserve.TokenBucket {
		return limit.Count{Bucket: sh.buckets.find(k)}
	}
	return limit.Count{Window: sh.windows.find(k)}
}

// add returns a new count for k, advanced to now.
func (sh *shard) add(k id, a reserve.Algorithm, now time.Duration) limit.Count {
	if a == reserve.TokenBucket {
		b := sh.buckets.add(k)
		b.At = now
		return limit.Count{Bucket: b}
	}
	return limit.Count{Window: sh.windows.add(k)}
}

// remove forgets a count, and reports whether there was one.
func (sh *shard) remove(k id, a reserve.Algorithm) bool {
	if a == reserve.TokenBucket {
		return sh.buckets.remove(k)
	}
	return sh.windows.remove(k)
}

// account returns a count that the shard has, and if asked its notes, which may be new.
func (sh *shard) account(k id, a reserve.Algorithm, withNotes bool) limit.Account {
	account := limit.Account{Count: sh.find(k, a)}
	if withNotes {
		n := sh.notes.find(k)
		if n == nil {
			n = sh.notes.add(k)
			*n = new(notes)
		}
		account.Notes = &(*n).Notes
	}
	return account
}

// keepNotes keeps the notes of a count that is empty at the given time, for as long as they matter.
func (sh *shard) keepNotes(k id, countEnd time.Duration) {
	n := *sh.notes.find(k)
	n.expires = n.Expires(countEnd)
}

func (sh *shard) pausedUntil(k id) time.Duration {
	if end := sh.pauses.find(k); end != nil {
		return *end
	}
	return 0
}

func (sh *shard) pause(k id, until time.Duration) {
	end := sh.pauses.find(k)
	if end == nil {
		end = sh.pauses.add(k)
	}
	*end = until
}

// sweep forgets what has ended. It returns how many counts that was, and when to sweep next.
func (sh *shard) sweep(now time.Duration) (removed int, next time.Duration) {
	now = sh.lock(now)
	defer sh.mu.Unlock()
	if sh.firstEnd > now {
		return 0, sh.firstEnd
	}
	buckets, bucketEnd := sh.buckets.sweep(now, func(b *limit.Bucket) time.Duration { return b.Due(0) })
	windows, windowEnd := sh.windows.sweep(now, func(w *limit.Window) time.Duration { return w.Due(0) })
	_, notesEnd := sh.notes.sweep(now, func(n **notes) time.Duration { return (*n).expires })
	_, pauseEnd := sh.pauses.sweep(now, func(end *time.Duration) time.Duration { return *end })
	sh.firstEnd = min(bucketEnd, windowEnd, notesEnd, pauseEnd)
	return buckets + windows, sh.firstEnd
}
