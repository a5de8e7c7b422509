package quota_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/growth"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

// Under overload the first in line is always about to give up, so the Store's answer
// comes for somebody who has left.
func TestAnOverloadOfImpatientCallersStillUsesTheQuota(t *testing.T) {
	for _, c := range []struct {
		limits           string
		processes, least int // a call costs from one to three times the least
		want             int
	}{
		{"10k tokens/s burst 5k", 1, 500, 90_000},
		{"10k tokens/s", 1, 500, 85_000},
		{"100k tokens/s burst 10k", 1, 500, 860_000},
		{"2k tokens/s burst 60", 1, 10, 16_000},
		{"2k tokens/s burst 60", 3, 10, 16_000},
	} {
		t.Run(c.limits, func(t *testing.T) {
			everywhere(t, func(t *testing.T, store sluice.Store) {
				qs, rng := fleet(t, c.limits, quota.Config{Store: store}), rand.New(rand.NewPCG(1, 2))
				upstream := quotatest.NewUpstream(quota.MustParse(c.limits))
				var callers sync.WaitGroup
				for i := range 3000 {
					n := c.least + rng.IntN(2*c.least)
					callers.Go(func() {
						ctx, cancel := context.WithTimeout(bg, time.Second)
						defer cancel()
						_ = qs[i%c.processes].Do(ctx, tokens(n), func(context.Context) error { upstream.Arrive(n); return nil })
					})
					time.Sleep(3 * ms)
				}
				callers.Wait()
				assert.Zero(t, upstream.Refused())
				assert.Greater(t, upstream.Accepted("tokens"), c.want)
			})
		})
	}
}

// each has n goroutines call f, a millisecond apart, and returns a function that waits for them.
func each(n int, f func(i int)) (join func()) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
		time.Sleep(ms)
	}
	return wg.Wait
}

func TestWorkGrowsNoFasterThanTheCrowd(t *testing.T) {
	for name, work := range map[string]func(t *testing.T, n int){
		"each refusal makes the pause longer": func(t *testing.T, n int) {
			q := open(t, "1000k/s", quota.Config{})
			ctx, cancel := context.WithTimeout(bg, time.Hour)
			defer cancel()
			each(n, func(int) {
				assert.NoError(t, q.Do(ctx, nil, func(ctx context.Context) error {
					if sluice.Attempt(ctx) > 1 {
						return nil
					}
					time.Sleep(time.Minute)
					return sluice.RetryAfter(time.Minute, errRefused)
				}))
			})()
		},
		"all are let in at once": func(t *testing.T, n int) {
			q := open(t, "1000k/s", quota.Config{Store: quotatest.Memory(t)})
			require.NoError(t, q.SetLimits(quota.MustParse("0/s")))
			defer each(n, func(int) { assert.NoError(t, q.Wait(bg)) })()
			synctest.Wait()
			require.NoError(t, q.SetLimits(quota.MustParse("1000k/s")))
		},
		"each gives up on a Store that is down": func(t *testing.T, n int) {
			far := quotatest.NewFar(quotatest.Memory(t), 0)
			far.Down.Store(true)
			q := open(t, "1000k/s", quota.Config{Store: far})
			each(3*n, func(int) { assert.ErrorIs(t, q.Wait(bg), quotatest.ErrDown) })() // a step past a waiter is cheap
		},
	} {
		t.Run(name, func(t *testing.T) { growth.AssertLinear(t, 500, work) })
	}
}

func TestSettleLeavesCallsAloneUnlessItStatesThem(t *testing.T) {
	play(t, "5/s sliding-log, 100 tokens/s", noMargin, func(s *scene) {
		require.NoError(s.t, s.Do(bg, quota.Cost{quota.Calls: 5, "tokens": 50}, func(ctx context.Context) error {
			return quota.Settle(ctx, tokens(10))
		}))
		s.expect(bg, tokens(1), nil, time.Second)
	})
}
