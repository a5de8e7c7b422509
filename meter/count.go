package meter

import (
	"fmt"
	"time"

	"github.com/sluice/sluice"
)

// A count is the tokens in use under one algorithm: a bucket, a window, or
// neither if a Store has none for the key yet. An interface here would make each
// claim escape to the heap.
//
// A count does not know the size of its limit. A cost n fits once the count has
// fallen to quota-n, so it survives any change of N or Burst, and claims with
// different limits can share it. Times are those of a clock, and never go back.
type count struct {
	bucket *bucket
	window *window
}

func (c count) missing() bool { return c.bucket == nil && c.window == nil }

// advance releases the tokens that are back by now, and returns those in use.
func (c count) advance(now time.Duration) int64 {
	switch {
	case c.bucket != nil:
		return c.bucket.advance(now, 0, 0)
	case c.window != nil:
		return c.window.advance(now)
	}
	return 0
}

// due returns the first time at which at most level tokens are in use. That time
// may be past.
func (c count) due(level int64) time.Duration {
	switch {
	case c.bucket != nil:
		return c.bucket.due(level)
	case c.window != nil:
		return c.window.due(level)
	}
	return 0
}

// charge charges n to a count that has been advanced to now.
func (c count) charge(l *sluice.Limit, now time.Duration, n int64) {
	if c.bucket != nil {
		c.bucket.setRate(l.Rate)
		c.bucket.balance.Tokens -= n
	} else {
		c.window.charge(l, now, n)
	}
}

func tooLarge(n uint64, l *sluice.Limit) error {
	return fmt.Errorf("%w: %d, and at most %d fit", sluice.ErrTooLarge, n, l.Quota())
}

// A clock tells the time since the Unix epoch, to which windows are aligned. It
// reads the wall clock once and the monotonic clock from then on, so a step of
// the wall clock neither grants nor withholds anything.
type clock struct {
	start time.Time
	epoch time.Duration // from the Unix epoch to start
}

func newClock() clock {
	start := time.Now()
	return clock{start, max(start.Sub(time.Unix(0, 0)), 0)}
}

func (c *clock) now() time.Duration { return c.epoch + time.Since(c.start) }
