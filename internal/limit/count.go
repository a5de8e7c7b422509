// Package limit answers one question: does a cost fit, and if not, when? Everything
// in it is a pure function of the times that it is handed.
package limit

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/check"
)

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

// Charge charges n to a count that has been advanced to now.
func (c Count) Charge(l *sluice.Limit, now time.Duration, n int64) {
	if c.Bucket != nil {
		c.Bucket.SetRate(l.Rate)
		c.Bucket.Tokens -= n
	} else {
		c.Window.Charge(l, now, n)
	}
}

// TooLarge returns the error for a cost of n that l can never admit.
func TooLarge(n uint64, l *sluice.Limit) error { return check.TooLarge(n, int64(l.Quota())) }

// Cost checks a claim, and returns its cost.
func Cost(c *sluice.Claim) (int64, error) {
	if c.N < 0 {
		return 0, check.NotNegative("N", c.N)
	}
	if err := c.Limit.Validate(); err != nil {
		return 0, err
	}
	n := int64(max(c.N, 1))
	return n, CanFit(uint64(n), &c.Limit)
}

// CanFit checks a cost, which may be the sum of several claims on one count. A rate
// of 0 is a pause, which refuses a claim of any size and fails none.
func CanFit(n uint64, l *sluice.Limit) error {
	if n > uint64(l.Quota()) && l.Rate.N > 0 {
		return TooLarge(n, l)
	}
	return nil
}

// Charges returns what a [booking.Tab] holds for admitted claims, but for the receipts.
func Charges(cs []sluice.Claim) []booking.Charge {
	charges := make([]booking.Charge, len(cs))
	for i, c := range cs {
		charges[i] = booking.Charge{Key: c.Key, Limit: booking.LimitOf(c.Limit), N: int64(max(c.N, 1))}
	}
	return charges
}
