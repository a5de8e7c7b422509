package meter

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
)

// A ledger is a Meter's limit and its count. It has no lock and no clock.
type ledger struct {
	limit  sluice.Limit // the latest with a rate above 0
	paused bool
	bucket limit.Bucket // the count, if the limit is a TokenBucket
	window limit.Window // the count otherwise

	// used is the tokens in use at the last advance. It is above the quota while reservations
	// are waiting, and below 0 while a bucket is overfilled.
	used int64
	// saved is the tokens that a bucket has put by for its first waiter. See setAside.
	saved int64
}

func newLedger(l sluice.Limit) ledger { return ledger{limit: l, bucket: limit.Bucket{Rate: l.Rate}} }

func (g *ledger) isBucket() bool { return g.limit.Algorithm == sluice.TokenBucket }
func (g *ledger) quota() int64   { return int64(g.limit.Quota()) }

// advance brings the count up to now. wanted is the cost of the first waiter, or 0.
//
// A bucket may overfill for a waiter who wants more than Burst, and by what came due while a
// timer was late. A window cannot, since its bound is exact.
func (g *ledger) advance(now time.Duration, wanted int64, late time.Duration) {
	if !g.isBucket() {
		g.used = g.window.Advance(now)
		return
	}
	beyondBurst := max(wanted-g.quota(), 0)
	g.saved = min(g.saved, beyondBurst)
	g.used = g.bucket.Advance(now, beyondBurst-g.saved, late)
}

// setAside moves what a bucket has gathered beyond Burst for its first waiter out of the reach of
// reservations. With a Burst of 10, a WaitN(50) may have gathered 40. If reservations could take
// them, they would get 40 at once. If the surplus were dropped, each would set the waiter back to 10.
func (g *ledger) setAside(now time.Duration, wanted int64, late time.Duration) {
	surplus := min(-g.used, wanted-g.quota()-g.saved)
	if surplus < 0 || wanted <= g.quota() {
		return
	}
	g.saved += surplus
	g.bucket.Tokens -= surplus
	g.used = g.bucket.Advance(now, 0, late)
}

func (g *ledger) fits(n int64) bool { return g.used <= g.quota()-n && !g.paused }

// neverFits reports a cost that no amount of waiting makes room for.
func (g *ledger) neverFits(n int64) bool { return !g.isBucket() && !g.paused && n > g.quota() }

// due returns when n will fit, which may be in the past. In a window, n is at most the quota.
func (g *ledger) due(n int64) time.Duration {
	switch {
	case g.paused:
		return arith.Never
	case g.isBucket():
		return g.bucket.Due(g.quota() - n)
	}
	return g.window.Due(g.quota() - n)
}

// dueInAll returns when the last of any number of tokens will be granted, if each is taken as
// soon as it is free. A window whose costs do not add up to its quota takes longer than that.
func (g *ledger) dueInAll(now time.Duration, tokens int64) time.Duration {
	if g.isBucket() || tokens <= g.quota() {
		return g.due(tokens - g.saved)
	}
	// A window grants its quota in each period. So the last token is granted a whole number of
	// periods after one of the next quota's worth, and the first of those periods may be cut short.
	periods := (tokens - 1) / g.quota()
	var first limit.Window
	first.Charge(&g.limit, max(g.due(tokens-periods*g.quota()), now), 1)
	rest, _ := arith.MulDiv(periods-1, int64(g.limit.Rate.Per), 0, 1)
	return arith.Add(first.Due(0), time.Duration(rest))
}

// charge charges n. A bucket must have been advanced to the given time.
func (g *ledger) charge(at time.Duration, n int64) {
	if g.isBucket() {
		g.bucket.Tokens -= n
	} else {
		g.window.Charge(&g.limit, at, n)
	}
	g.used += n
}

// setLimit changes the limit of a ledger that has been advanced to now. It reports whether
// earlier reservations can still be refunded.
func (g *ledger) setLimit(l sluice.Limit, now time.Duration) (refundable bool) {
	old := g.limit
	g.paused = l.Rate.N == 0
	switch {
	case g.paused: // the limit is kept, so that the count outlasts the pause
		g.bucket.Rate.N = 0
		return true
	case g.isBucket() && l.Algorithm == sluice.TokenBucket:
		g.limit = l
		g.bucket.Change(l.Rate, l.Burst-old.Burst, now, math.MaxInt64) // the next advance drops what no longer fits
		// A higher rate pays a reservation off before its time, so a refund would pay it twice. And
		// one made under a smaller Burst does not say how much of a larger one it counts on.
		return !arith.Faster(l.Rate, old.Rate) && l.Burst <= old.Burst
	case l.Algorithm == old.Algorithm && l.Rate.Per == old.Rate.Per && l.Zone == old.Zone:
		g.limit = l
		return true
	}
	used := min(g.used, int64(l.Quota()))
	*g = newLedger(l)
	g.advance(now, 0, 0)
	if used > 0 {
		g.charge(now, used)
	}
	return false
}
