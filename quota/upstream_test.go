package quota_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

func seeded(seed uint64, n int) (rngs []*rand.Rand) {
	for i := range n {
		rngs = append(rngs, rand.New(rand.NewPCG(seed, uint64(i))))
	}
	return rngs
}

func between(rng *rand.Rand, lo, hi time.Duration) time.Duration {
	return lo + time.Duration(rng.Int64N(int64(hi-lo+1)))
}

func TestJitterGetsNoCallRefused(t *testing.T) {
	for limits, perSecond := range map[string]float64{"3/s": 3, "100/s, 10k/min": 100, "200/s burst 200": 200} {
		everywhere(t, func(t *testing.T, store sluice.Store) {
			qs, server, rngs := fleet(t, limits, quota.Config{Store: store}), quotatest.NewUpstream(quota.MustParse(limits)), seeded(1, 32)
			ctx, cancel := context.WithTimeout(bg, 30*time.Second)
			defer cancel()
			crowd(len(rngs), func(i int) error {
				return qs[i%3].Do(ctx, nil, func(context.Context) error {
					time.Sleep(between(rngs[i], 20*ms, 40*ms))
					server.Arrive(0)
					return nil
				})
			})
			assert.Zero(t, server.Refused(), limits)
			assert.Greater(t, float64(server.Accepted(quota.Calls)), 0.92*30*perSecond, limits)
		})
	}
}

func TestADailyLimitIsKeptAcrossMidnight(t *testing.T) {
	const limits = "10/s, 300/min, 1,000/day fixed-window"
	everywhere(t, func(t *testing.T, store sluice.Store) {
		time.Sleep(24*time.Hour - 5*time.Minute) // a bubble starts at midnight UTC
		qs, server, rngs := fleet(t, limits, quota.Config{Store: store}), quotatest.NewUpstream(quota.MustParse(limits)), seeded(2, 32)
		ctx, cancel := context.WithTimeout(bg, 10*time.Minute)
		defer cancel()
		crowd(len(rngs), func(i int) error {
			return qs[i%3].Do(ctx, nil, func(context.Context) error {
				time.Sleep(between(rngs[i], 20*ms, 40*ms))
				server.Arrive(0)
				return nil
			})
		})
		assert.Zero(t, server.Refused())
		assert.Equal(t, 2000, server.Accepted(quota.Calls))
	})
}

func TestHighEstimatesLeaveLittleOfABucketUnused(t *testing.T) {
	const limits = "240k tokens/min burst 240000"
	everywhere(t, func(t *testing.T, store sluice.Store) {
		qs, server, rngs := fleet(t, limits, quota.Config{Store: store}), quotatest.NewUpstream(quota.MustParse(limits)), seeded(3, 48)
		ctx, cancel := context.WithTimeout(bg, 10*time.Minute)
		defer cancel()
		crowd(len(rngs), func(i int) error {
			actual := 500 + rngs[i].IntN(1000)
			return qs[i%3].Do(ctx, tokens(4*actual), func(ctx context.Context) error {
				time.Sleep(between(rngs[i], 15*ms, 60*ms))
				server.Arrive(actual)
				time.Sleep(between(rngs[i], time.Second, 3*time.Second))
				return quota.Settle(ctx, tokens(actual))
			})
		})
		assert.Zero(t, server.Refused())
		assert.Greater(t, float64(server.Accepted("tokens")), 0.98*11*240_000)
	})
}

func randomLimits(rng *rand.Rand) (text string, largest int) {
	largest = 1000
	for i := range 1 + rng.IntN(3) {
		unit, n := "calls", 2+rng.IntN(60)
		if rng.IntN(2) == 0 {
			unit, n = "tokens", 50*n
		}
		size, kind := n, []string{"sliding-window", "sliding-log", "fixed-window", "burst"}[rng.IntN(4)]
		if kind == "burst" {
			size = 1 + rng.IntN(n)
			kind = fmt.Sprint("burst ", size)
		}
		if unit == "tokens" {
			largest = min(largest, size)
		}
		text += fmt.Sprintf(", %d %s/%dms %s", n, unit, 100*(i+1)+400*rng.IntN(5), kind)
	}
	return text[2:], largest
}

func TestNoMixOfCallsIsEverRefused(t *testing.T) {
	for seed := range uint64(40) {
		rng := seeded(seed, 1)[0]
		limits, largest := randomLimits(rng)
		jitter := between(rng, ms, 80*ms)
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			everywhere(t, func(t *testing.T, store sluice.Store) {
				qs, server, rngs := fleet(t, limits, quota.Config{Store: store, Margin: jitter}), quotatest.NewUpstream(quota.MustParse(limits)), seeded(^seed, 12)
				end := time.Now().Add(10 * time.Second)
				crowd(len(rngs), func(i int) error {
					rng := rngs[i]
					ctx, cancel := context.WithTimeout(bg, between(rng, 1, []time.Duration{50 * ms, 5 * time.Second}[rng.IntN(2)]))
					defer cancel()
					estimate := rng.IntN(1 + largest>>rng.IntN(5))
					err := qs[i%3].Do(ctx, tokens(estimate), func(ctx context.Context) error {
						actual := rng.IntN(estimate + 1)
						time.Sleep([]time.Duration{0, jitter, between(rng, 0, jitter)}[rng.IntN(3)])
						server.Arrive(actual)
						if time.Sleep(between(rng, 0, 200*ms)); rng.IntN(4) == 0 {
							return nil
						}
						return quota.Settle(ctx, tokens(actual))
					})
					assert.True(t, err == nil || errors.Is(err, context.DeadlineExceeded), err)
					if time.Now().After(end) {
						return context.Canceled
					}
					return nil
				})
				assert.Zero(t, server.Refused(), "%s, jitter %v", limits, jitter)
				assert.Greater(t, server.Accepted(quota.Calls), 3, limits)
			})
		})
	}
}
