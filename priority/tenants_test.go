package priority_test

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/growth"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/priority"
)

func itself(tenant string) string { return tenant }

func TestSmallTenantDoesNotWaitBehindALargeOne(t *testing.T) {
	for name, queue := range map[string]int{"room for all": 0, "a full queue": 50} {
		bubble(t, name, func(t *testing.T) {
			cfg := priority.Config[string]{Limits: limits(1000, tier{Queue: queue}), Workers: 8, Key: itself}
			var started atomic.Int64
			begin := time.Now()
			d := dispatch(t, cfg, func(_ context.Context, tenant string) error {
				if tenant == "small" {
					started.Store(int64(time.Since(begin)))
				}
				time.Sleep(500 * ms)
				return nil
			})
			for range 1000 {
				go func() { _ = d.Submit(ctx, "a", "large") }()
			}
			sleep(100 * ms)
			for range 3 {
				require.NoError(t, d.Submit(ctx, "a", "small"))
			}
			sleep(time.Minute)
			assert.Less(t, time.Duration(started.Load()), time.Second)
		})
	}
}

func TestEachTenantsOldestItemIsShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begin, dropped := time.Now(), map[string]time.Duration{}
		d := dispatch(t, priority.Config[string]{
			Limits:  priority.Limits{Total: sluice.PerHour(1), Tiers: []tier{{Name: "a", MaxWait: time.Minute}}},
			Workers: 1, Key: itself,
			OnDrop: func(_, tenant string, _ error) { dropped[tenant] = time.Since(begin) },
		}, func(context.Context, string) error { return sluice.Backoff(30*time.Minute, errors.New("not now")) })
		for _, tenant := range []string{"delayed", "x", "y"} {
			require.NoError(t, d.Submit(ctx, "a", tenant))
			sleep(time.Second)
		}
		require.ErrorIs(t, d.Do(ctx, "a", "z"), sluice.ErrDropped)
		require.NoError(t, d.Drain(ctx))
		assert.Equal(t, map[string]time.Duration{"delayed": 60 * time.Second, "x": 61 * time.Second, "y": 62 * time.Second}, dropped)
	})
}

func TestSlowOnDropPilesUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported atomic.Uint64
		d := dispatch(t, priority.Config[int]{
			Limits: limits(1, tier{Queue: 100, MaxWait: 100 * ms}), Workers: 1,
			OnDrop: func(string, int, error) {
				time.Sleep(10 * ms)
				reported.Add(1)
			},
		}, func(context.Context, int) error { return nil })
		for end := time.Now().Add(2 * time.Minute); time.Now().Before(end); {
			require.NoError(t, d.Submit(ctx, "a", 0))
			s := d.Stats()["a"]
			require.LessOrEqual(t, s.Admitted-s.Completed-reported.Load(), uint64(201))
		}
		begin := time.Now()
		d.Close()
		assert.LessOrEqual(t, time.Since(begin), 2*time.Second)
	})
}

func TestLimiterAloneIsSharedByRankAndMin(t *testing.T) {
	for name, c := range map[string]struct {
		tiers []tier
		want  []float64
	}{
		"default shares": {[]tier{{}, {}}, []float64{95, 5}},
		"a Min":          {[]tier{{}, {Min: perSec(30)}}, []float64{70, 30}},
		"a Max":          {[]tier{upTo(40), {}}, []float64{40, 60}},
	} {
		bubble(t, name, func(t *testing.T) {
			shared, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: perSec(100), Burst: 1})
			require.NoError(t, err)
			var d *priority.Dispatcher[string]
			d = dispatch(t, priority.Config[string]{Limits: limits(0, c.tiers...), Workers: 4, Limiter: shared},
				func(ctx context.Context, tier string) error { return d.Submit(ctx, tier, tier) })
			for _, tier := range []string{"a", "a", "b", "b"} {
				require.NoError(t, d.Submit(ctx, tier, tier))
			}
			sleep(time.Minute)
			stats := d.Stats()
			assert.InDeltaSlice(t, c.want, []float64{float64(stats["a"].Completed) / 60, float64(stats["b"].Completed) / 60}, 0.5)
		})
	}
}

func TestOnErrorNamesTheTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []sluice.ItemError
		failure := errors.New("bounced")
		cfg := priority.Config[string]{Limits: limits(10, tier{}, tier{}), Workers: 2, Key: itself, OnError: func(e *sluice.ItemError) error {
			heard = append(heard, *e)
			return nil
		}}
		d := dispatch(t, cfg, func(context.Context, string) error { return failure })
		require.NoError(t, d.Submit(ctx, "b", "tenant"))
		assert.Same(t, failure, d.Do(ctx, "b", "tenant"))
		require.NoError(t, d.Shutdown(ctx))
		<-d.Done()
		assert.Equal(t, []sluice.ItemError{{Key: "b", Item: "tenant", Attempts: 1, Err: failure}}, heard)
		_, err := json.Marshal(cfg)
		assert.NoError(t, err)
	})
}

func TestManyTenantsAndTiersCostAlike(t *testing.T) {
	run := func(t *testing.T, tiers, tenants int) {
		l := priority.Limits{Total: perSec(1000)}
		for i := range tiers {
			l.Tiers = append(l.Tiers, tier{Name: strconv.Itoa(i), Queue: tenants, MaxWait: time.Hour})
		}
		d := dispatch(t, priority.Config[string]{Limits: l, Workers: 2, Key: itself, OnDrop: func(string, string, error) {}},
			func(context.Context, string) error { return nil })
		for i := range tenants {
			require.NoError(t, d.Submit(ctx, strconv.Itoa(i%tiers), strconv.Itoa(i)))
		}
		require.NoError(t, d.Drain(ctx))
	}
	growth.AssertLinear(t, 500, func(t *testing.T, n int) { run(t, 1, n) })
	growth.AssertLinear(t, 25, func(t *testing.T, n int) { run(t, n, 300) })
}
