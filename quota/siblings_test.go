package quota_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/quota"
)

// They have one ticket, and are both behind another process.
func TestSiblingsWhoCameTogetherBothStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := quota.Config{Store: quotatest.Memory(t)}
		here, there := open(t, "1/s sliding-log", c), open(t, "1/s sliding-log", c)
		require.NoError(t, there.Do(bg, nil, nothing))
		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, there.Do(bg, nil, nothing)) })
		time.Sleep(ms)
		for i := range 2 {
			q := childOf(t, here, fmt.Sprint(i), "", quota.Config{})
			wg.Go(func() { assert.NoError(t, q.Do(within(t, time.Hour), nil, nothing)) })
		}
		wg.Wait()
	})
}

func TestNoRoomStaysHeldOnALimitThatWasReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, "1/s sliding-log", quota.Config{})
		a, b := childOf(t, p, "a", "", quota.Config{}), childOf(t, p, "b", "", quota.Config{})
		require.NoError(t, a.Do(bg, nil, nothing))
		go func() { assert.NoError(t, a.Do(bg, nil, nothing)) }()
		synctest.Wait()
		require.NoError(t, p.SetLimits(quota.MustParse("600/min")))
		time.Sleep(time.Hour)
		a.Close()
		require.NoError(t, p.SetLimits(quota.MustParse("1/s sliding-log")))
		assert.NoError(t, b.Do(within(t, time.Hour), nil, nothing))
	})
}

func TestSiblingsTakeTurns(t *testing.T) {
	for _, limits := range []string{"5/s", "30/min", "5/s burst 1", "5/s burst 5"} {
		t.Run(limits, func(t *testing.T) {
			everywhere(t, func(t *testing.T, store sluice.Store) {
				p := open(t, limits, quota.Config{Store: store})
				var children []*quota.Quota
				for i := range 10 {
					children = append(children, childOf(t, p, fmt.Sprint(i), "", quota.Config{}))
				}
				ctx, cancel := context.WithCancel(bg)
				defer cancel()
				var total atomic.Int64
				passed, got := make([]int64, 10), make([]int, 10)
				crowd(10, func(i int) error {
					time.Sleep(time.Duration(i+1) * time.Microsecond)
					before := total.Load()
					err := children[i].Do(ctx, nil, nothing)
					passed[i] = max(passed[i], total.Load()-before)
					if err == nil {
						got[i]++
						if total.Add(1) == 500 {
							cancel()
						}
					}
					return err
				})
				assert.LessOrEqual(t, slices.Max(passed), int64(20), "calls that went during one wait; shares %v", got)
			})
		})
	}
}

func TestManyChildrenGetTheirParentsRateAtAnyDistance(t *testing.T) {
	for _, limits := range []string{"500/s", "500/s burst 10", "100/s"} {
		t.Run(limits, func(t *testing.T) {
			everywhere(t, func(t *testing.T, store sluice.Store) {
				p := open(t, limits, quota.Config{Store: store})
				var wg sync.WaitGroup
				start := time.Now()
				for i := range 500 {
					q := childOf(t, p, fmt.Sprint(i), "", quota.Config{})
					wg.Go(func() { assert.NoError(t, q.Do(within(t, time.Hour), nil, nothing)) })
					time.Sleep(time.Microsecond)
				}
				wg.Wait()
				ideal := 500 * time.Second / time.Duration(quota.MustParse(limits)["calls"][0].Rate.N)
				assert.Less(t, time.Since(start), ideal*5/4)
			})
		})
	}
}
