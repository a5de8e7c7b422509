package redislimit_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/testkit/redistest"
)

func costing(c sluice.Claim, n int) sluice.Claim {
	c.N = n
	return c
}

// bookOne books one call of a claim's cost, which may start up to maxWait ahead.
func bookOne(t *testing.T, s sluice.Store, c sluice.Claim, maxWait time.Duration) (wait time.Duration, refund func()) {
	store, ds := reserve.Of(s).Store, make([]sluice.Decision, 1)
	booked, err := limit.Decide(bg, store, limit.Mode{MaxWait: maxWait, Refundable: true}, []sluice.Claim{c}, ds)
	require.NoError(t, err)
	if !ds[0].Allowed {
		return 0, nil
	}
	return booked.Wait, func() { require.NoError(t, limit.Refund(bg, store, c, booked.StartOf(0))) }
}

// Redis must never think a bucket full sooner than the charges that stand would leave it.
func TestNoMixOfRefundsMintsTokens(t *testing.T) {
	t.Parallel()
	const interval = 100 * time.Millisecond
	type charge struct {
		start  time.Time
		n      int
		refund func()
		plain  bool
	}
	server, bucket := redistest.Start(t), claim(sluice.TokenBucket, "k", 10, 10*interval)
	client := server.Client()
	for seed := range uint64(250) { // short runs, since refunds that fall short would hide one that mints
		s, pass := clocked(t, server, client)
		random, now := rand.New(rand.NewPCG(seed, 0)), pass(0)
		var charges []charge
		for step := range 12 {
			switch c := costing(bucket, 1+random.IntN(7)); random.IntN(5) {
			case 0:
				now = pass(time.Duration(random.IntN(70)) * interval / 10)
			case 1:
				if take(t, s, c).Allowed {
					charges = append(charges, charge{now, c.N, func() {}, true})
				}
			case 2:
				wait, refund := bookOne(t, s, c, time.Duration(seed%3)*3*interval)
				charges = append(charges, charge{now.Add(wait), c.N, refund, false})
			default:
				if i := len(charges) - 1 - random.IntN(3); i >= 0 && !charges[i].plain {
					charges[i].refund()
					charges[i].refund = nil
				}
			}
			charges = slices.DeleteFunc(charges, func(c charge) bool { return c.refund == nil }) // refused or refunded
			slices.SortStableFunc(charges, func(a, b charge) int { return a.start.Compare(b.start) })
			full := time.Duration(math.MinInt64)
			for _, c := range charges {
				full = max(full, c.start.Sub(now)) + time.Duration(c.n)*interval
			}
			require.GreaterOrEqual(t, peek(t, s, bucket).ResetAfter, full, "seed %d, step %d", seed, step)
		}
	}
}
