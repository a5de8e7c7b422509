package limit

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// A Bucket is the count of a token bucket: -Tokens are in use. The zero Bucket is
// full. It does not know its size, so claims with different sizes can share it.
//
// Tokens come back one at a time, at Rate. Progress toward the next token is a
// whole number out of Per, which grows by N each nanosecond. It is 0 while the
// bucket is full, and is scaled, rounding down, when Per changes. A token that is
// partly back is still in use.
type Bucket struct {
	arith.Balance
	Rate sluice.Rate
}

// Advance brings the bucket up to now, and returns the tokens in use. It may
// overfill by extra tokens, and by those that came due while a timer was late.
func (b *Bucket) Advance(now time.Duration, extra int64, late time.Duration) int64 {
	b.Balance.Advance(b.Rate, now, extra, late)
	return -b.Tokens
}

// Due returns the first time at which at most level tokens are in use.
func (b *Bucket) Due(level int64) time.Duration { return b.Balance.Due(b.Rate, -level) }

// TokenAt returns when a bucket of the given size has a token to give. A rate of 0
// is a pause, which holds back stored tokens too. An unset rate is no limit.
func (b *Bucket) TokenAt(burst int) time.Duration {
	switch {
	case b.Rate.Per == 0:
		return 0
	case b.Rate.N == 0:
		return arith.Never
	}
	return b.Due(int64(burst - 1))
}

// Take advances the bucket and takes one token, unless its rate is unset.
func (b *Bucket) Take(now time.Duration, extra int64, late time.Duration) {
	if b.Rate.Per != 0 {
		b.Advance(now, extra, late)
		b.Tokens--
	}
}

// SetRate changes the rate of a bucket that has been advanced to now.
func (b *Bucket) SetRate(r sluice.Rate) {
	b.Rescale(b.Rate, r)
	b.Rate = r
}

// oweUntil puts as much in use as comes back by the given time, which is not before At.
func (b *Bucket) oweUntil(end time.Duration) {
	per := int64(b.Rate.Per)
	tokens, part := arith.MulDiv(int64(end-b.At), int64(b.Rate.N), per-1, per)
	b.Tokens, b.Part = -tokens, per-1-part
}

// Change gives the bucket a new rate, and a size that is larger by growth, which
// may be negative. The tokens in hand stay, up to the new size: a spent bucket of
// 100 that shrinks to 1 owes nothing, and one that grows gains room but no tokens.
// Late tokens are forfeited, unless nothing changes. After an unset rate it is full.
func (b *Bucket) Change(r sluice.Rate, growth int, now time.Duration, extra int64) {
	if b.Rate.Per == 0 || r.Per == 0 {
		*b = Bucket{arith.Balance{At: now}, r}
		return
	} else if r == b.Rate && growth == 0 {
		return
	}
	b.Advance(now, extra, 0)
	b.SetRate(r)
	b.Tokens -= min(int64(growth), math.MaxInt64+min(b.Tokens, 0))
	b.Advance(now, extra, 0)
}

// Book charges n at a time to come. The charge becomes a debt in the present,
// which a new rate pays off sooner or later. Whatever overflows the bucket until
// that time is part of the debt: Book returns it, in the units of Part.
func (b *Bucket) Book(at time.Duration, n, extra int64) (spilled int64) {
	before, per := b.Balance, int64(b.Rate.Per)
	b.Advance(at, extra, 0)
	unearned, part := arith.MulDiv(int64(at-before.At), int64(b.Rate.N), per-1-b.Part, per)
	b.Tokens -= n
	b.Tokens -= min(unearned, math.MaxInt64+min(b.Tokens, 0))
	b.Part, b.At = per-1-part, before.At
	return (before.Tokens-n-b.Tokens)*per + before.Part - b.Part
}

// Refund gives back n tokens, and parts of one.
func (b *Bucket) Refund(n, parts int64) {
	whole, part := arith.MulDiv(parts, 1, b.Part, int64(b.Rate.Per))
	b.Tokens += n + whole
	b.Part = part
}
