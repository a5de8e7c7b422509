package meter

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// A bucket is the count of a TokenBucket. The zero bucket is full.
//
// Tokens come back one at a time, at the rate of the last charge: a refused
// claim changes nothing. Progress toward the next token is a whole number out
// of Per, which grows by N each nanosecond. It is 0 while the bucket is full,
// and is scaled, rounding down, when a charge brings another Per. A token that
// is partly back is still in use.
type bucket struct {
	balance arith.Balance // with a ceiling of 0, so -Tokens are in use
	rate    sluice.Rate
}

func (b *bucket) advance(now time.Duration) int64 {
	b.balance.Advance(b.rate, now, 0, 0)
	return -b.balance.Tokens
}

// fill is advance, but lets the bucket overfill by extra tokens and slack's worth.
func (b *bucket) fill(now time.Duration, extra int64, slack time.Duration) int64 {
	if extra > 0 || slack > 0 {
		// From the tokens in use to the ceiling must not be more than an int64 holds.
		room := math.MaxInt64 + min(b.balance.Tokens, 0)
		extra = min(extra, room)
		if late, _ := arith.MulDiv(int64(slack), int64(b.rate.N), 0, int64(b.rate.Per)); late > room-extra {
			extra, slack = room, 0
		}
	}
	b.balance.Advance(b.rate, now, extra, slack)
	return -b.balance.Tokens
}

func (b *bucket) due(level int64) time.Duration { return b.balance.Due(b.rate, -level) }

func (b *bucket) setRate(r sluice.Rate) {
	if b.balance.Part != 0 {
		b.balance.Rescale(b.rate, r)
	}
	b.rate = r
}

// book charges n at a time when it fits, and returns the tokens in use. A charge
// in the future becomes a debt in the present, which a new rate pays off sooner
// or later.
func (b *bucket) book(l *sluice.Limit, at time.Duration, n int64) int64 {
	bal := &b.balance
	now := bal.At
	if at <= now {
		bal.Tokens -= n
		return -bal.Tokens
	}
	b.fill(at, max(n-int64(l.Burst), 0), 0)
	bal.Tokens -= n
	unearned, part := arith.MulDiv(int64(at-now), int64(b.rate.N), int64(b.rate.Per)-1-bal.Part, int64(b.rate.Per))
	bal.Tokens -= min(unearned, math.MaxInt64+min(bal.Tokens, 0))
	bal.Part, bal.At = int64(b.rate.Per)-1-part, now
	return -bal.Tokens
}

// refund gives back a booking of n, less what was charged after it. Those later
// bookings keep their times, and whoever took the place of all n could come too
// close to them.
func (b *bucket) refund(n, later int64) {
	b.balance.Tokens += max(n-later, 0)
}
