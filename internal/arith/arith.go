// Package arith is the rate arithmetic: exact, in integers, and handed the time.
//
// A time is a time.Duration since an origin of the caller's choosing. Products
// are taken in 128 bits and results saturate, so no rate or delay overflows.
package arith

import (
	"math"
	"math/bits"
	"time"
)

// Rate is sluice.Rate, which is assignable to it. Naming that type would keep the
// root package from using this one.
type Rate = struct {
	N   int
	Per time.Duration
}

// Never is a time that does not come.
const Never = time.Duration(math.MaxInt64)

// Add returns t+d for d >= 0, or Never if that overflows.
func Add(t, d time.Duration) time.Duration { return add(t, d) }

func add[N ~int64](a, b N) N {
	if sum := a + b; sum >= a {
		return sum
	}
	return math.MaxInt64
}

// Total returns a running sum of durations for Stats.Waited: one that overflowed
// starts again from 0, as a counter that was reset, instead of turning negative.
func Total[D ~int64](sum D) time.Duration { return time.Duration(sum) & Never }

// Faster reports whether a is a higher rate than b.
func Faster(a, b Rate) bool {
	ahi, alo := bits.Mul64(uint64(a.N), uint64(b.Per))
	bhi, blo := bits.Mul64(uint64(b.N), uint64(a.Per))
	return ahi > bhi || ahi == bhi && alo > blo
}

// MulDiv returns the quotient and remainder of (a×b + c) / d, for operands that
// are not negative. The quotient saturates, also when d is 0.
func MulDiv(a, b, c, d int64) (quo, rem int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(lo, uint64(c), 0)
	if hi += carry; hi == 0 && lo < uint64(d) { // common, and spares the division
		return 0, int64(lo)
	} else if hi < uint64(d) {
		if q, r := bits.Div64(hi, lo, uint64(d)); q <= math.MaxInt64 {
			return int64(q), int64(r)
		}
	}
	return math.MaxInt64, 0
}

// Balance is a number of tokens that grows with time, up to a ceiling.
//
// With a ceiling of 0, -Tokens is the number in use, which does not depend on
// the size of the bucket, and the zero Balance is a full bucket.
type Balance struct {
	Tokens int64
	Part   int64         // progress toward the next token, out of the rate's Per
	At     time.Duration // when the balance was last advanced
}

// Advance adds what r has earned by now. The balance stops at the ceiling plus
// what r earns in late, so that a pacer that woke late keeps the tokens that came
// due meanwhile. A now before At earns nothing.
func (b *Balance) Advance(r Rate, now time.Duration, ceiling int64, late time.Duration) {
	var earned, over, overPart int64
	if now > b.At {
		earned, b.Part = MulDiv(int64(now-b.At), int64(r.N), b.Part, int64(r.Per))
		b.At = now
	}
	if late > 0 {
		over, overPart = MulDiv(int64(late), int64(r.N), 0, int64(r.Per))
	}
	b.Tokens = add(b.Tokens, earned)
	if top := add(ceiling, over); b.Tokens > top || b.Tokens == top && b.Part > overPart {
		b.Tokens, b.Part = top, overPart
	}
}

// Due returns the first time, not before At, at which the balance holds the given
// number of tokens if no ceiling stops it. At a rate of 0 that may be Never.
func (b *Balance) Due(r Rate, tokens int64) time.Duration {
	if b.Tokens >= tokens {
		return b.At
	}
	// Rounding up: ceil(x/N) is floor((x-1)/N) + 1, with x = missing×Per - Part.
	wait, _ := MulDiv(tokens-b.Tokens-1, int64(r.Per), int64(r.Per)-b.Part-1, int64(r.N))
	return Add(b.At, Add(time.Duration(wait), 1))
}

// TokenAt returns when a bucket of the given size, kept with a ceiling of 0, has a
// token to give. A rate of 0 is a pause, which holds back stored tokens too.
func (b *Balance) TokenAt(r Rate, burst int) time.Duration {
	if r.N == 0 {
		return Never
	}
	return b.Due(r, int64(1-burst))
}

// Rescale keeps the progress toward the next token across a change of rate,
// rounding down. Advance the balance at the old rate first, unless that is unset.
func (b *Balance) Rescale(from, to Rate) {
	if from.Per != to.Per {
		b.Part, _ = MulDiv(b.Part, int64(to.Per), 0, max(int64(from.Per), 1))
	}
}

// Change moves the balance from one rate to another at time now. Lateness at the
// old rate is forfeited, unless the rate is the same.
func (b *Balance) Change(from, to Rate, now time.Duration, ceiling int64) {
	if from != to {
		b.Advance(from, now, ceiling, 0)
		b.Rescale(from, to)
	}
}

// Earned returns how many whole tokens come due in d at rate r.
func Earned(r Rate, d time.Duration) int64 {
	tokens, _ := MulDiv(int64(d), int64(r.N), 0, int64(r.Per))
	return tokens
}
