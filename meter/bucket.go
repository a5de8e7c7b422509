package meter

import (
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

func (b *bucket) due(level int64) time.Duration { return b.balance.Due(b.rate, -level) }

func (b *bucket) charge(l *sluice.Limit, at time.Duration, n int64) {
	if at > b.balance.At {
		b.advance(at)
	}
	if b.balance.Part != 0 {
		b.balance.Rescale(b.rate, l.Rate)
	}
	b.rate = l.Rate
	b.balance.Tokens -= n
}
