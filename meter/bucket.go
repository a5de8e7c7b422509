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

// advance brings the bucket up to now, and returns the tokens in use. It may
// overfill by extra tokens and slack's worth.
func (b *bucket) advance(now time.Duration, extra int64, slack time.Duration) int64 {
	b.balance.Advance(b.rate, now, extra, slack)
	return -b.balance.Tokens
}

func (b *bucket) due(level int64) time.Duration { return b.balance.Due(b.rate, -level) }

func (b *bucket) setRate(r sluice.Rate) {
	b.balance.Rescale(b.rate, r)
	b.rate = r
}

// book charges n at a time to come. The charge becomes a debt in the present,
// which a new rate pays off sooner or later. Whatever overflows the bucket until
// that time is part of the debt: book returns it, in the units of Part.
func (b *bucket) book(at time.Duration, n, extra int64) (spilled int64) {
	bal, before, per := &b.balance, b.balance, int64(b.rate.Per)
	b.advance(at, extra, 0)
	unearned, part := arith.MulDiv(int64(at-before.At), int64(b.rate.N), per-1-bal.Part, per)
	bal.Tokens -= n
	bal.Tokens -= min(unearned, math.MaxInt64+min(bal.Tokens, 0))
	bal.Part, bal.At = per-1-part, before.At
	return (before.Tokens-n-bal.Tokens)*per + before.Part - bal.Part
}

// refund gives back n tokens, and parts of one.
func (b *bucket) refund(n, parts int64) {
	whole, part := arith.MulDiv(parts, 1, b.balance.Part, int64(b.rate.Per))
	b.balance.Tokens += n + whole
	b.balance.Part = part
}
