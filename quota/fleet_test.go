package quota_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

// Three processes have two models under one account with eight streams. Chats fall over to the
// small model when the large one's day is spent.
func TestAFleetUsesItsAccountAndPutsChatsFirst(t *testing.T) {
	modelLimits := []string{"5k tokens/s burst 5k, 300k tokens/day", "20k tokens/s burst 20k"}
	for _, accountLimits := range []string{"25/s", "12k tokens/s burst 12k"} {
		synctest.Test(t, func(t *testing.T) {
			store, account := quotatest.NewFar(quotatest.Memory(t), ms), quotatest.NewUpstream(quota.MustParse(accountLimits))
			models := []*quotatest.Upstream{quotatest.NewUpstream(quota.MustParse(modelLimits[0])), quotatest.NewUpstream(quota.MustParse(modelLimits[1]))}
			ctx, cancel := context.WithTimeout(bg, 2*time.Minute)
			defer cancel()
			var streams gauge
			var mu sync.Mutex
			var chatsTook []time.Duration
			var callers sync.WaitGroup
			for process := range 3 {
				parent := open(t, accountLimits, quota.Config{Store: store, InFlight: 8})
				var model [2]*priority.Dispatcher[prompt]
				for i, name := range []string{"large", "small"} {
					var err error
					model[i], err = priority.New(bg, priority.Config[prompt]{
						Limits: priority.Limits{Tiers: []priority.Tier{{Name: "chat"}, {Name: "bulk"}}}, Workers: 8,
						Limiter: childOf(t, parent, name, modelLimits[i], quota.Config{MaxWait: 5 * time.Second}),
					}, func(ctx context.Context, p prompt) error {
						used := int(p) * 3 / 4
						account.Arrive(used)
						models[i].Arrive(used)
						return errors.Join(streams.call(200*ms)(ctx), quota.Settle(ctx, tokens(used)))
					})
					require.NoError(t, err)
					defer model[i].Close()
				}
				callers.Go(func() { crowd(8, func(int) error { return model[1].Do(ctx, "bulk", 600) }) })
				callers.Go(func() {
					for rng := seeded(3, 3)[process]; ctx.Err() == nil; time.Sleep(between(rng, 0, 600*ms)) {
						asked := time.Now()
						err := model[0].Do(bg, "chat", 900)
						if errors.Is(err, sluice.ErrDropped) {
							err = model[1].Do(bg, "chat", 900)
						}
						if err != nil {
							t.Error(err)
						}
						mu.Lock()
						chatsTook = append(chatsTook, time.Since(asked)-200*ms)
						mu.Unlock()
					}
				})
			}
			callers.Wait()
			assert.Zero(t, account.Refused()+models[0].Refused()+models[1].Refused())
			assert.LessOrEqual(t, streams.most, 8)
			used := float64(account.Accepted(quota.Calls)) / 25 / 120
			if accountLimits != "25/s" {
				used = float64(account.Accepted("tokens")) / 12_000 / 120
			}
			assert.Greater(t, used, 0.9, accountLimits)
			assert.Greater(t, models[0].Accepted("tokens"), 299_000, "so the chats fell over")
			slices.Sort(chatsTook)
			assert.Less(t, chatsTook[len(chatsTook)*99/100], 200*ms, accountLimits)
		})
	}
}
