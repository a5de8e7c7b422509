package meter

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
)

// A ledger is a Meter's limit and its count.
type ledger struct {
	limit  sluice.Limit // the latest with a rate above 0
	paused bool
	used   int64 // below 0 if a bucket holds tokens for waiters
	bucket limit.Bucket
	window limit.Window
}

func newLedger(l sluice.Limit) ledger { return ledger{limit: l, bucket: limit.Bucket{Rate: l.Rate}} }

func (g *ledger) isBucket() bool { return g.limit.Algorithm == sluice.TokenBucket }
func (g *ledger) quota() int64   { return int64(g.limit.Quota()) }

func (g *ledger) count() limit.Count {
	if g.isBucket() {
		return limit.Count{Bucket: &g.bucket}
	}
	return limit.Count{Window: &g.window}
}

// advance brings the count up to now. A bucket may overfill for a waiter who
// wants more than Burst, and by what came due while a timer was late. A window
// cannot, since its bound is exact.
func (g *ledger) advance(now time.Duration, wanted int64, late time.Duration) {
	if g.isBucket() {
		g.used = g.bucket.Advance(now, g.extra(wanted), late)
	} else {
		g.used = g.window.Advance(now)
	}
}

func (g *ledger) extra(wanted int64) int64 { return max(wanted-g.quota(), 0) }

func (g *ledger) fits(n int64) bool { return g.used <= g.quota()-n && !g.paused }

// neverFits reports a cost that no amount of waiting makes room for.
func (g *ledger) neverFits(n int64) bool { return !g.isBucket() && !g.paused && n > g.quota() }

// due returns when n will fit. That time may be past.
func (g *ledger) due(n int64) time.Duration {
	if g.paused {
		return arith.Never
	}
	return g.count().Due(g.quota() - n)
}

// charge charges n at the time to which the ledger has been advanced.
func (g *ledger) charge(now time.Duration, n int64) {
	g.count().Charge(&g.limit, now, n)
	g.used += n
}

// setLimit changes the limit of a ledger that has been advanced to now. It
// reports whether earlier bookings can still be refunded: not if the count starts
// afresh, or if a higher rate will pay them off before their time.
func (g *ledger) setLimit(l sluice.Limit, now time.Duration) (refundable bool) {
	g.paused = l.Rate.N == 0
	switch {
	case g.paused: // the limit is kept, so that the count outlasts the pause
		g.bucket.Rate.N = 0
		return true
	case l.Algorithm == g.limit.Algorithm && (g.isBucket() || l.Rate.Per == g.limit.Rate.Per):
		refundable = !g.isBucket() || !arith.Faster(l.Rate, g.limit.Rate)
		if g.isBucket() { // the next advance takes away what no longer fits
			g.bucket.Change(l.Rate, l.Burst-g.limit.Burst, now, math.MaxInt64)
		}
		g.limit = l
		return refundable
	}
	used := min(g.used, int64(l.Quota()))
	*g = newLedger(l)
	g.advance(now, 0, 0)
	if used > 0 {
		g.charge(now, used)
	}
	return false
}
