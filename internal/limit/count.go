// Package limit answers one question: does a cost fit, and if not, when? Everything
// in it is a pure function of the times that it is handed.
package limit

import (
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// NewCount returns a Count with nothing in use.
func NewCount(a reserve.Algorithm) Count {
	if a == reserve.TokenBucket {
		return Count{Bucket: new(Bucket)}
	}
	return Count{Window: new(Window)}
}

// A Count is the tokens in use under one algorithm: a bucket, a window, or
// neither if a Store has none for the key yet. An interface here would make each
// claim escape to the heap.
//
// A count does not know the size of its limit. A cost n fits once the count has
// fallen to quota-n, so it survives any change of N or Burst, and claims with
// different limits can share it. Times are those of a clock, and never go back.
type Count struct {
	Bucket *Bucket
	Window *Window
}

// Missing reports that there is neither a bucket nor a window.
func (c Count) Missing() bool { return c.Bucket == nil && c.Window == nil }

// Advance releases the tokens that are back by now, and returns those in use.
func (c Count) Advance(now time.Duration) int64 {
	switch {
	case c.Bucket != nil:
		return c.Bucket.Advance(now, 0, 0)
	case c.Window != nil:
		return c.Window.Advance(now)
	}
	return 0
}

// Due returns the first time at which at most level tokens are in use. That time
// may be past.
func (c Count) Due(level int64) time.Duration {
	switch {
	case c.Bucket != nil:
		return c.Bucket.Due(level)
	case c.Window != nil:
		return c.Window.Due(level)
	}
	return 0
}

// used returns the tokens in use, as of the last Advance.
func (c Count) used() int64 {
	if c.Bucket != nil {
		return -c.Bucket.Tokens
	}
	return c.Window.used()
}
