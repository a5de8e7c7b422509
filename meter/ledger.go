package meter

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// A ledger is a Meter's limit and its count. A copy can be charged to see what
// would happen, and is good until the original is charged or refunded.
type ledger struct {
	limit  sluice.Limit // with a Rate.N of 0 while paused
	used   int64        // below 0 if a bucket holds tokens for waiters
	bucket bucket
	window window
}

func newLedger(l sluice.Limit) ledger { return ledger{limit: l, bucket: bucket{rate: l.Rate}} }

func (g *ledger) isBucket() bool { return g.limit.Algorithm == sluice.TokenBucket }
func (g *ledger) paused() bool   { return g.limit.Rate.N == 0 }

// advance brings the count up to now. A bucket may overfill for a waiter who
// wants more than Burst, and by the slack of a timer that was late. A window
// cannot, since its bound is exact.
func (g *ledger) advance(now time.Duration, wanted int64, slack time.Duration) {
	if g.isBucket() {
		g.used = g.bucket.fill(now, g.extra(wanted), slack)
	} else {
		g.used = g.window.advance(now)
	}
}

func (g *ledger) extra(wanted int64) int64 { return max(wanted-int64(g.limit.Burst), 0) }

func (g *ledger) fits(n int64) bool { return g.used <= quota(&g.limit)-n && !g.paused() }

// neverFits reports a cost that no amount of waiting makes room for.
func (g *ledger) neverFits(n int64) bool { return !g.isBucket() && !g.paused() && n > quota(&g.limit) }

// due returns when n will fit. That time may be past.
func (g *ledger) due(n int64) time.Duration {
	switch level := quota(&g.limit) - n; {
	case g.paused():
		return arith.Never
	case g.isBucket():
		return g.bucket.due(level)
	default:
		return g.window.due(level)
	}
}

// charge charges n at the time to which the ledger has been advanced.
func (g *ledger) charge(now time.Duration, n int64) {
	if g.isBucket() {
		g.bucket.balance.Tokens -= n
	} else {
		g.window.charge(&g.limit, now, n)
	}
	g.used += n
}

// A booking is a charge that can be refunded.
type booking struct {
	at      time.Duration // Never if nothing was charged
	n       int64
	before  mark          // a window's newest
	spilled int64         // from a bucket, because at was rounded up
	per     time.Duration // that spilled is out of
}

// book charges n at the first time that it fits, from the given one on, unless
// that time or the count would overflow.
func (g *ledger) book(from time.Duration, n int64) booking {
	due := g.due(n)
	b := booking{at: max(from, due), n: n, before: g.window.newest, per: g.limit.Rate.Per}
	switch {
	case b.at == arith.Never || g.used > math.MaxInt64-n:
		return booking{at: arith.Never}
	case g.isBucket() && b.at > g.bucket.balance.At:
		if spilled := g.bucket.book(b.at, n, g.extra(n)); b.at == due {
			b.spilled = spilled
		}
		g.used = -g.bucket.balance.Tokens
	default:
		g.charge(b.at, n)
	}
	return b
}

// refund gives back what it safely can of a booking whose time has not passed,
// given the tokens charged since. Later bookings keep their times, and whoever
// took the place of this one could come too close to them.
func (g *ledger) refund(b booking, later int64) {
	switch {
	case !g.isBucket():
		if later == 0 {
			g.window.undo(b.before)
		}
	case later == 0 && b.per == g.limit.Rate.Per:
		g.bucket.refund(b.n, b.spilled)
	default:
		g.bucket.refund(max(b.n-later, 0), 0)
	}
}

// setLimit changes the limit of a ledger that has been advanced to now. It
// reports whether earlier bookings can still be refunded: not if the count starts
// afresh, or if a higher rate will pay them off before their time.
func (g *ledger) setLimit(l sluice.Limit, now time.Duration) (refundable bool) {
	switch {
	case l.Rate.N == 0: // the rest is kept, so that the count outlasts the pause
		g.limit.Rate.N, g.bucket.rate.N = 0, 0
		return true
	case l.Algorithm == g.limit.Algorithm && (g.isBucket() || l.Rate.Per == g.limit.Rate.Per):
		refundable = !g.isBucket() || !arith.Faster(l.Rate, g.limit.Rate)
		g.limit = l
		g.bucket.setRate(l.Rate)
		return refundable
	}
	used := min(g.used, quota(&l))
	*g = newLedger(l)
	g.advance(now, 0, 0)
	if used > 0 {
		g.charge(now, used)
	}
	return false
}
