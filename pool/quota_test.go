package pool_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

// tokens is an item that costs itself. Below 0, it forgets to say so.
type tokens int

func (n tokens) Cost() quota.Cost {
	if n < 0 {
		return nil
	}
	return quota.Cost{"tokens": int(n)}
}

func newQuota(t *testing.T, limits string) *quota.Quota {
	t.Helper()
	return openQuota(t, quota.Config{Limits: quota.MustParse(limits)})
}

func (l *timeline) ofTokens(h handler) func(context.Context, tokens) error {
	return func(ctx context.Context, n tokens) error { return l.record(h)(ctx, int(n)) }
}

func TestQuotaChargesEachItemItsOwnCost(t *testing.T) {
	items := slices.Values([]tokens{100, 20, 50, 10})
	for name, run := range map[string]func(pool.Config, func(context.Context, tokens) error) error{
		"Each": func(cfg pool.Config, h func(context.Context, tokens) error) error {
			return pool.Each(bg, cfg, items, h)
		},
		"Map": func(cfg pool.Config, h func(context.Context, tokens) error) (err error) {
			for _, err = range pool.Map(bg, cfg, items, func(ctx context.Context, n tokens) (tokens, error) { return n, h(ctx, n) }) {
				continue
			}
			return err
		},
	} {
		bubble(t, name, func(t *testing.T) {
			log, q := newTimeline(), newQuota(t, "10 tokens/s burst 100")
			require.NoError(t, run(pool.Config{Workers: 4, Limiter: q}, log.ofTokens(func(ctx context.Context, n int) error {
				assert.ErrorIs(t, q.Do(ctx, tokens(1).Cost(), func(context.Context) error { return nil }), sluice.ErrInvalid)
				if time.Sleep(time.Second); n == 50 {
					return nil
				}
				return quota.Settle(ctx, tokens(n-10).Cost())
			})))
			assert.Equal(t, "100@0s 20@1s 50@5s 10@6s", log.String())
		})
	}
}

func TestItemsThatCanHaveNoCostAreRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := pool.Config{Workers: 1, Limiter: newQuota(t, "10/s, 10 tokens/s")}
		_, err := pool.New(bg, cfg, succeed)
		assertInvalid(t, err, "Limiter")
		_, err = pool.NewKeyed(bg, cfg, lax, succeed)
		assertInvalid(t, err, "Limiter")
		_, err = collect(t, pool.Map(bg, cfg, count(1), echo(succeed)))
		assertInvalid(t, err, "Limiter")
		assert.NoError(t, pool.Each(bg, cfg, slices.Values([]any{tokens(1)}), func(context.Context, any) error { return nil }))
		assert.NoError(t, pool.Each(bg, pool.Config{Workers: 1, Limiter: newQuota(t, "10/s")}, count(3), succeed))
	})
}

func TestBadCostFailsOnlyItsItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, failed := newTimeline(), map[any]error{}
		cfg := pool.Config{Workers: 2, Limiter: newQuota(t, "10 tokens/s"), OnError: func(e *sluice.ItemError) error {
			failed[e.Item] = e
			assert.Zero(t, e.Attempts)
			return nil
		}}
		require.NoError(t, pool.Each(bg, cfg, slices.Values([]tokens{1, 11, -1, 2}), log.ofTokens(succeed)))
		assert.Equal(t, "1@0s 2@0s", log.String())
		require.ErrorIs(t, failed[tokens(11)], sluice.ErrTooLarge)
		require.ErrorIs(t, failed[tokens(-1)], sluice.ErrInvalid)
	})
}

func TestCostlyItemThatLeavesHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newTimeline()
		p, err := pool.New(bg, pool.Config{Workers: 2, Limiter: newQuota(t, "1 tokens/s burst 100")}, log.ofTokens(succeed))
		require.NoError(t, err)
		require.NoError(t, p.Do(bg, 100))
		impatient, cancel := context.WithTimeout(bg, 5*time.Second)
		defer cancel()
		costly := block(t, func() error { return p.Do(impatient, 90) })
		require.NoError(t, p.Submit(bg, 3))
		require.NoError(t, p.Drain(bg))
		require.ErrorIs(t, <-costly, context.DeadlineExceeded)
		assert.Equal(t, "100@0s 3@5s", log.String())
	})
}

func TestRefusalPausesTheQuotaButInAKeyedOnlyTheKey(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		q, begin := newQuota(t, "100/s burst 100"), time.Now()
		p := k.open(t, pool.Config{Workers: 2, Limiter: q}, refuseOnce(map[int]refusal{0: {0, time.Minute}}))
		submit(t, p, 0)
		synctest.Wait()
		require.NoError(t, q.Wait(bg))
		assert.Equal(t, map[kind]time.Duration{plain: time.Minute}[k], time.Since(begin))
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, time.Minute, time.Since(begin))
	})
}

// slowStore takes a millisecond each way.
type slowStore struct {
	sluice.Store
	charges *int
}

func (s slowStore) Take(ctx context.Context, c sluice.Claim) (sluice.Decision, error) {
	time.Sleep(ms)
	defer time.Sleep(ms)
	d, err := s.Store.Take(context.WithoutCancel(ctx), c)
	if d.Allowed {
		*s.charges += max(c.N, 1)
	}
	return d, err
}

func TestPauseWastesNoChargeOfAStore(t *testing.T) {
	for _, work := range []time.Duration{0, ms / 2, 3 * ms / 2} {
		bubble(t, work.String(), func(t *testing.T) {
			store, err := meter.NewStore(meter.StoreConfig{})
			require.NoError(t, err)
			defer store.Close()
			charges, begin := 0, time.Now()
			daily := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.Rate{N: 3, Per: 24 * time.Hour}}
			limiter, err := sluice.ForKey(slowStore{store, &charges}, "key", daily)
			require.NoError(t, err)
			require.NoError(t, pool.Each(bg, pool.Config{Workers: 2, Limiter: limiter}, count(2), refuseOnce(map[int]refusal{0: {work, time.Second}})))
			assert.Equal(t, 3, charges)
			assert.Less(t, time.Since(begin), 1010*ms)
		})
	}
}

func TestQuotaPausesByItsOwnMaxPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, begin := pool.Config{Workers: 1, MaxPause: time.Second, Limiter: newQuota(t, "10/s")}, time.Now()
		p := plain.open(t, cfg, refuseOnce(map[int]refusal{0: {0, time.Minute}}))
		require.ErrorContains(t, p.Do(bg, 0), "MaxPause")
		require.NoError(t, p.Do(bg, 1))
		assert.Equal(t, time.Minute, time.Since(begin))
	})
}

// changing is an item whose handler changes its size.
type changing struct{ rows int }

func (s *changing) Cost() quota.Cost { return quota.Cost{"rows": s.rows} }

func TestCostIsReadAgainForEachTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, sizes := newTimeline(), []int{90, 5}
		p, err := pool.New(bg, pool.Config{Workers: 1, Limiter: newQuota(t, "1 rows/s burst 100")}, func(ctx context.Context, s *changing) error {
			if _ = log.record(succeed)(ctx, s.rows); len(sizes) == 0 {
				return nil
			}
			s.rows, sizes = sizes[0], sizes[1:]
			return sluice.Backoff(0, errBoom)
		})
		require.NoError(t, err)
		require.NoError(t, p.Submit(bg, &changing{30}))
		require.NoError(t, p.Drain(bg))
		assert.Equal(t, "30@0s 90@20s 5@25s", log.String())
	})
}
