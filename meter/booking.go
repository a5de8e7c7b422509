package meter

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
)

// A booking is a charge on a ledger that can be refunded.
type booking struct {
	at     time.Duration
	weight int64      // while it stands, a cancelled earlier booking gives back so many tokens fewer
	before limit.Mark // a window's newest

	// What a bucket has yet to refund: tokens, and parts of one out of per.
	tokens, parts int64
	per           time.Duration
}

// book charges n at the first time that it fits, from the given one on, and
// returns that time. If the time or the count would overflow, it charges nothing
// and returns Never. It notes in b what a refund needs.
func (g *ledger) book(b *booking, from time.Duration, n int64) time.Duration {
	due := g.due(n)
	at := max(from, due)
	if at == arith.Never || g.used > math.MaxInt64-n {
		return arith.Never
	}
	b.at, b.weight, b.before, b.tokens, b.per = at, n, g.window.Newest(), n, g.limit.Rate.Per
	if !g.isBucket() || at <= g.bucket.At {
		g.charge(at, n)
		return at
	}
	if spilled := g.bucket.Book(at, n, g.extra(n)); at == due {
		b.parts = spilled // only because at was rounded up
	} else {
		// The bucket is not empty at that time, so an earlier refund could wipe out this charge.
		b.weight = max(n, g.quota())
	}
	g.used = -g.bucket.Tokens
	return at
}

// refund gives back what it safely can of a booking that was not used,
// given the weight charged since. Later bookings keep their times, and whoever
// took the place of this one could come too close to them. Once they are gone, a
// second refund gives back the rest.
func (g *ledger) refund(b *booking, later int64, now time.Duration) {
	if !g.isBucket() {
		if later == 0 {
			g.window.Undo(b.before)
		}
		return
	}
	rate := g.limit.Rate
	if b.per != rate.Per {
		b.parts, b.per = 0, rate.Per
	}
	if later == 0 {
		g.bucket.Refund(b.tokens, b.parts)
		return
	}
	// Withhold one nanosecond of refill: later bookings were rounded up, so a full
	// refund could exceed Burst.
	per, kept := int64(rate.Per), int64(rate.N)
	if per%kept == 0 {
		kept = 0
	}
	n := min(b.tokens, g.quota()) - later
	if b.at < now { // some of its tokens may be back already, and taken by the later ones
		n = min(n, -g.bucket.Tokens-1-later)
	}
	if whole, over := arith.MulDiv(kept, 1, per-1, per); n >= whole {
		g.bucket.Refund(n-whole, per-1-over)
		b.tokens, b.parts = b.tokens-n, b.parts+kept
	}
}
