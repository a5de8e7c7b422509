package redislimit_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

// A Take is refunded by one rule, and a booking by another. These tests mix them on one count.

func costing(c sluice.Claim, n int) sluice.Claim {
	c.N = n
	return c
}

// bookOne books one call of a claim's cost, which may start up to three horizons ahead.
func bookOne(t *testing.T, s sluice.Store, c sluice.Claim, horizon time.Duration) (wait time.Duration, refund func()) {
	req := calls(c, 1)
	req.Owner, req.Horizon, req.Calls[0].Cost[0] = 0, horizon, int64(c.N)
	grants := book(t, s, req).Grants
	if len(grants) == 0 {
		return 0, nil
	}
	return grants[0].Wait, func() { book(t, s, &booking.Request{Key: c.Key, Corrections: req.Refunds(grants)}) }
}

func TestCancelledTakeBesideBookings(t *testing.T) {
	t.Parallel()
	c := sluice.Claim{Key: "k", Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1), Burst: 20}}
	onBothLuas(t, func(t *testing.T, fresh func() (*redislimit.Store, func(time.Duration) time.Time)) {
		s, pass := fresh()
		cancel := s.TakeAndLeave(costing(c, 10))
		_, refund := bookOne(t, s, costing(c, 10), 0)
		cancel()
		assert.Equal(t, 10, remaining(t, s, c), "the Take costs nothing")
		pass(9 * time.Second)
		take(t, s, costing(c, 10))
		refund()
		assert.LessOrEqual(t, remaining(t, s, c), 10, "only one of the booked tokens was still in use")

		s, pass = fresh()
		cancel = s.TakeAndLeave(costing(c, 20))
		wait, _ := bookOne(t, s, costing(c, 20), time.Minute)
		cancel()
		pass(wait)
		assert.Zero(t, remaining(t, s, c), "the booked call keeps its time, and has the whole Burst then")

		s, pass = fresh()
		cancel = s.TakeAndLeave(costing(c, 10))
		pass(time.Second / 2)
		take(t, s, c)
		cancel()
		assert.Equal(t, time.Second, peek(t, s, c).ResetAfter, "a later Take does not inherit half a token's refill")

		s, pass = fresh()
		cancels := []func(){s.TakeAndLeave(c), s.TakeAndLeave(c), s.TakeAndLeave(c)}
		pass(20 * time.Millisecond)
		for _, cancel := range cancels {
			cancel()
		}
		assert.Equal(t, 20, remaining(t, s, c), "Takes that are cancelled together cost nothing")
	})
}

// Redis must never think a bucket full sooner than the charges that stand would leave it.
func TestNoMixOfRefundsMintsTokens(t *testing.T) {
	t.Parallel()
	const interval = 100 * time.Millisecond
	type charge struct {
		start  time.Time
		n      int
		refund func()
	}
	server, limit := redistest.Start(t), claim(sluice.TokenBucket, "k", 10, 10*interval)
	client := server.Client()
	for seed := range uint64(250) { // short runs, since refunds that fall short would hide one that mints
		s, pass := clocked(t, server, client)
		random, now := rand.New(rand.NewPCG(seed, 0)), pass(0)
		var charges []charge
		for step := range 12 {
			switch c := costing(limit, 1+random.IntN(7)); random.IntN(5) {
			case 0:
				now = pass(time.Duration(random.IntN(70)) * interval / 10)
			case 1:
				charges = append(charges, charge{now, c.N, s.TakeAndLeave(c)})
			case 2:
				wait, refund := bookOne(t, s, c, time.Duration(seed%3)*interval)
				charges = append(charges, charge{now.Add(wait), c.N, refund})
			default:
				if i := len(charges) - 1 - random.IntN(3); i >= 0 {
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
			require.GreaterOrEqual(t, peek(t, s, limit).ResetAfter, full, "seed %d, step %d", seed, step)
		}
	}
}

func TestCloseMakesTheRefundsThatAreDue(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		bubble(t, 10*time.Millisecond, func(t *testing.T, f *fake, other *redislimit.Store) {
			// Close comes before the charges are answered, and after.
			for _, closeAt := range []time.Duration{2 * time.Millisecond, 12 * time.Millisecond} {
				s, c := newStore(t, f.client(), redislimit.Config{}), claim(a, closeAt.String(), 10, long)
				ctx, cancel := context.WithTimeout(bg, time.Millisecond)
				_, err := s.Take(ctx, c)
				cancel()
				require.ErrorIs(t, err, context.DeadlineExceeded)
				time.Sleep(closeAt - time.Millisecond)
				s.Close()
				assert.Equal(t, 10, remaining(t, other, c))
			}
		})
	})
}
