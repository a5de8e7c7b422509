package meter

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
)

// A booking is a reservation as the ledger sees it: a charge, and what it takes to undo it.
type booking struct {
	at time.Duration
	n  int64 // 0 once it is cancelled

	before limit.Mark // in a window, its newest mark before the charge

	// In a bucket, the time is rounded up to a nanosecond, in which the bucket may overflow. That
	// part of a token is charged too. It is spilled/per.
	spilled int64
	per     time.Duration
}

// book charges n at the first time that it fits, and fills in b. If that time or the count would
// overflow, it charges nothing and returns false.
func (g *ledger) book(b *booking, now time.Duration, n int64) bool {
	at := max(now, g.due(n))
	if at == arith.Never || g.used > math.MaxInt64-n {
		return false
	}
	b.at, b.n, b.before, b.per = at, n, g.window.Newest(), g.limit.Rate.Per
	if g.isBucket() && at > now {
		b.spilled = g.bucket.Book(at, n, 0)
		g.used = -g.bucket.Tokens
	} else {
		g.charge(at, n)
	}
	return true
}

// undo gives back the whole of a booking after which nothing was charged.
func (g *ledger) undo(b *booking) {
	switch {
	case !g.isBucket():
		g.window.Undo(b.before)
	case b.per == g.limit.Rate.Per:
		g.bucket.Refund(b.n, b.spilled)
	default:
		g.bucket.Refund(b.n, 0)
	}
}

// refundPart gives back what it safely can of a booking after which later tokens were charged.
//
// Later reservations keep their times, and whoever takes the cancelled one's place must not come
// too close to them. At 1/s with a Burst of 5, say 5 are booked for second 5, and 1 for second 6.
// If all 5 came back, a new booking of 5 would be for second 6 too, and 6 would start at once. So a
// bucket gives back n less the later tokens. A window has no way to, and gives back nothing.
func (g *ledger) refundPart(b *booking, later int64, now time.Duration) {
	if !g.isBucket() {
		return
	}
	n := min(b.n, g.quota()) - later
	if b.at < now { // some of its tokens may have come back already, and gone to the later ones
		n = min(n, -g.bucket.Tokens-1-later)
	}
	// If the later times were rounded up, they count on up to a nanosecond's refill more, which is
	// N/Per of a token. Keep back whole tokens to cover that, and return the change.
	var kept, change int64
	count, per := int64(g.limit.Rate.N), int64(g.limit.Rate.Per)
	if per%count != 0 {
		kept, change = count/per, count%per
		if change > 0 {
			kept, change = kept+1, per-change
		}
	}
	if n >= kept {
		g.bucket.Refund(n-kept, change)
	}
}
