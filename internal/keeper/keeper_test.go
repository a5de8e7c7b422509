package keeper_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var bg = context.Background()

type scene struct {
	*keeper.Keeper
	t     *testing.T
	start time.Time
}

func open(t *testing.T, limits string, c keeper.Config) scene {
	c.Limits = quota.MustParse(limits)
	plan, err := keeper.NewPlan(c)
	require.NoError(t, err)
	k := plan.Keeper("api")
	t.Cleanup(k.Close)
	return scene{k, t, time.Now()}
}

// play runs a script with no Store, and on one.
func play(t *testing.T, limits string, c keeper.Config, script func(scene)) {
	synctest.Test(t, func(t *testing.T) { script(open(t, limits, c)) })
	synctest.Test(t, func(t *testing.T) {
		c.Store = quotatest.Memory(t)
		script(open(t, limits, c))
	})
}

// grant acquires a call, which must start at the given time of the scene.
func (s scene) grant(r keeper.Request, at time.Duration) *keeper.Grant {
	s.t.Helper()
	g, err := s.Acquire(bg, r)
	require.NoError(s.t, err)
	assert.Equal(s.t, at, time.Since(s.start))
	return g
}

var call keeper.Request

func TestAReturnedGrantCostsNothing(t *testing.T) {
	play(t, "1/h", keeper.Config{Margin: -1}, func(s scene) {
		s.grant(call, 0).Return()
		assert.False(s.t, s.grant(call, 0).Waited())
		assert.True(s.t, s.grant(call, time.Hour).Waited())
	})
}

func TestABadCostIsTheCallsOwnFault(t *testing.T) {
	play(t, "5 tokens/s", keeper.Config{}, func(s scene) {
		assert.True(s.t, s.NeedsCost())
		for _, cost := range []quota.Cost{nil, quotatest.Tokens(6)} {
			_, err := s.Acquire(bg, keeper.Request{Cost: cost})
			_, ok := errors.AsType[*keeper.CostError](err)
			assert.True(s.t, ok, err)
		}
	})
}

func TestALowerTierLeavesHeadroomAndHoldsNobodyUp(t *testing.T) {
	play(t, "100 tokens/min", keeper.Config{Margin: -1}, func(s scene) {
		lower := func(n int) keeper.Request {
			return keeper.Request{Cost: quotatest.Tokens(n), Lower: true, Headroom: 0.1}
		}
		var wg sync.WaitGroup
		s.grant(lower(90), 0)
		wg.Go(func() { s.grant(lower(1), time.Minute) })
		synctest.Wait()
		s.grant(keeper.Request{Cost: quotatest.Tokens(10)}, 0)
		wg.Wait()
		s.grant(lower(95), 2*time.Minute)
	})
}

func TestTheFirstTierTakesOverWhatWasBookedForALowerOne(t *testing.T) {
	play(t, "100/s burst 10", keeper.Config{Margin: -1}, func(s scene) {
		lower := keeper.Request{Lower: true, Headroom: 0.5}
		for range 5 {
			s.grant(lower, 0)
		}
		var wg sync.WaitGroup
		wg.Go(func() { s.grant(lower, 20*ms) }) // it is booked at once, for 10 ms
		synctest.Wait()
		s.grant(call, 10*ms)
		wg.Wait()
	})
}

func TestUrgentCallsFindRoomBesideTheBatchesOfOtherProcesses(t *testing.T) {
	for limits, share := range map[string]float64{"240k tokens/min burst 240000": 0.98, "240k tokens/min": 0.72} {
		synctest.Test(t, func(t *testing.T) {
			c, server := keeper.Config{Store: quotatest.NewFar(quotatest.Memory(t), ms)}, quotatest.NewUpstream(quota.MustParse(limits))
			ctx, cancel := context.WithTimeout(bg, 20*time.Minute)
			defer cancel()
			finish := func(g *keeper.Grant, actual int, d time.Duration) {
				time.Sleep(40 * ms)
				server.Arrive(actual)
				time.Sleep(d)
				defer g.Accepted()
				assert.NoError(t, g.Settle(quotatest.Tokens(actual)))
			}
			var wg sync.WaitGroup
			batches := []scene{open(t, limits, c), open(t, limits, c)}
			for i := range 40 {
				wg.Go(func() {
					for rng := rand.New(rand.NewPCG(1, uint64(i))); ctx.Err() == nil; {
						n := 500 + rng.IntN(1000)
						if g, err := batches[i%2].Acquire(ctx, keeper.Request{Cost: quotatest.Tokens(4 * n), Lower: true, Headroom: 0.1}); err == nil {
							finish(g, n, time.Duration(1000+rng.IntN(2000))*ms)
						}
					}
				})
			}
			var waits []time.Duration
			for chat := open(t, limits, c); ctx.Err() == nil; {
				start := time.Now()
				g, err := chat.Acquire(bg, keeper.Request{Cost: quotatest.Tokens(4000)})
				require.NoError(t, err)
				waits = append(waits, time.Since(start))
				finish(g, 1000, 2*time.Second)
			}
			wg.Wait()
			assert.Zero(t, server.Refused())
			assert.Less(t, slices.Max(waits), 100*ms)
			assert.Greater(t, float64(server.Accepted("tokens")), share*20*240_000, limits)
		})
	}
}

func TestDoRefusesToPayTwiceForAHandler(t *testing.T) {
	play(t, "100/s", keeper.Config{}, func(s scene) {
		g, other := s.grant(call, 0), open(s.t, "1/s", keeper.Config{})
		ctx := g.Context(bg)
		require.NoError(s.t, other.Do(ctx, nil, func(ctx context.Context) error {
			assert.ErrorIs(s.t, s.Do(ctx, nil, quotatest.Nothing), sluice.ErrInvalid)
			return nil
		}))
		g.Accepted()
		require.NoError(s.t, s.Do(ctx, nil, func(ctx context.Context) error { return s.Do(ctx, nil, quotatest.Nothing) }))
	})
}

func TestARefusalOfOneKeyPausesNobody(t *testing.T) {
	play(t, "100/s burst 9", keeper.Config{}, func(s scene) {
		s.grant(call, 0).Refused(keeper.Refusal{After: time.Hour, Narrow: true})
		s.grant(call, 0).Refused(keeper.Refusal{After: 0, Narrow: true})
		s.grant(call, 0)
	})
}

func TestRetireWaitsUntilNothingWouldBeLost(t *testing.T) {
	for name, c := range map[string]struct {
		adaptive bool
		end      func(*keeper.Grant)
		kept     time.Duration
	}{
		"a count": {false, (*keeper.Grant).Accepted, time.Second},
		"a pause": {false, func(g *keeper.Grant) { g.Refused(keeper.Refusal{After: time.Minute}) }, time.Minute},
		"a ban":   {false, func(g *keeper.Grant) { g.Refused(keeper.Refusal{After: 0}) }, 2 * time.Minute},
		"a rate":  {true, (*keeper.Grant).Accepted, adapt.Memory},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := open(t, "10/s", keeper.Config{Adaptive: c.adaptive})
			c.end(s.grant(call, 0))
			time.Sleep(c.kept - 1)
			assert.False(t, s.Retire(), name)
			time.Sleep(time.Nanosecond)
			assert.True(t, s.Retire(), name)
			_, err := s.Acquire(bg, call)
			assert.ErrorIs(t, err, keeper.ErrRetired)
		})
	}
}

func TestAUsersStoreKeepsSeveralLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, "10/s burst 2, 60/min burst 3", keeper.Config{Store: struct{ sluice.Store }{quotatest.Memory(t)}, AnyStore: true})
		for _, at := range []time.Duration{0, 0, 100 * ms} {
			s.grant(call, at).Accepted()
		}
		s.grant(call, time.Second).Refused(keeper.Refusal{After: time.Minute})
		s.grant(call, 61*time.Second)
	})
}
