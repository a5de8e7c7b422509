package pool_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// keyOf gives items 0 to 9 to key "a", 10 to 19 to "b", and so on.
func keyOf(item int) string { return string(rune('a' + item/10)) }

func submitKeyed(t *testing.T, k *pool.Keyed[int], items ...int) {
	t.Helper()
	for _, i := range items {
		require.NoError(t, k.Submit(bg, keyOf(i), i))
		synctest.Wait()
	}
}

func TestKeyedStarts(t *testing.T) {
	second := sluice.PerSecond(1)
	for name, tc := range map[string]struct {
		cfg  pool.Config
		each pool.PerKey
		h    handler
		want string
	}{
		"each key has its own rate": {
			pool.Config{Workers: 1}, pool.PerKey{Rate: second}, succeed,
			"0@0s 10@0s 20@0s 1@1s 11@1s 2@2s 12@2s 3@3s",
		},
		"and its own burst": {
			pool.Config{Workers: 1}, pool.PerKey{Rate: second, Burst: 2}, succeed,
			"0@0s 1@0s 10@0s 11@0s 20@0s 2@1s 12@1s 3@2s",
		},
		"and its own workers": {
			pool.Config{Workers: 9}, pool.PerKey{Rate: second, Burst: 9, Workers: 2}, take(time.Second),
			"0@0s 1@0s 10@0s 11@0s 20@0s 2@1s 3@1s 12@1s",
		},
		"keys take turns at a worker": {
			pool.Config{Workers: 1}, lax, take(time.Second),
			"0@0s 1@1s 10@2s 20@3s 2@4s 11@5s 3@6s 12@7s",
		},
		"keys take turns at the overall token": {
			pool.Config{Workers: 9, Rate: second}, lax, succeed,
			"0@0s 1@1s 10@2s 20@3s 2@4s 11@5s 3@6s 12@7s",
		},
		"a key's token is spent at the start": {
			pool.Config{Workers: 9, Rate: second}, pool.PerKey{Rate: sluice.Every(10 * time.Second)}, succeed,
			"0@0s 10@1s 20@2s 1@10s 11@11s 2@20s 12@21s 3@30s",
		},
		"RetryAfter pauses one key": {
			pool.Config{Workers: 1}, pool.PerKey{Rate: second}, refuseOnce(map[int]refusal{0: {0, 7 * time.Second}}),
			"0@0s 10@0s 20@0s 11@1s 12@2s 0@7s 1@8s 2@9s 3@10s",
		},
		"a retry needs its key's token": {
			pool.Config{Workers: 1}, pool.PerKey{Rate: second}, refuseOnce(map[int]refusal{0: {}}),
			"0@0s 10@0s 20@0s 0@1s 11@1s 1@2s 12@2s 2@3s 3@4s",
		},
	} {
		bubble(t, name, func(t *testing.T) {
			log := newTimeline()
			k := openKeyed(t, tc.cfg, tc.each, log.record(tc.h))
			submitKeyed(t, k, 0, 1, 2, 3, 10, 11, 12, 20)
			require.NoError(t, k.Drain(bg))
			assert.Equal(t, tc.want, log.String())
		})
	}
}

func TestSlowKeyHoldsNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := openKeyed(t, pool.Config{Workers: 4}, pool.PerKey{Rate: sluice.PerSecond(1)}, succeed)
		require.NoError(t, k.Override("fast", pool.PerKey{Rate: sluice.PerSecond(100)}))
		submit(t, oneKey{k, "slow"}, upTo(100)...)
		submit(t, oneKey{k, "fast"}, upTo(20)...)
		pass(190 * ms)
		assert.Equal(t, map[string][]int{"slow": upTo(100)[1:]}, k.Close())
	})
}

func TestChangesToAKey(t *testing.T) {
	const s = time.Second
	type change func(*pool.Keyed[int]) error
	set := func(limits pool.PerKey) change {
		return func(k *pool.Keyed[int]) error { return k.Override("a", limits) }
	}
	pause := func(d time.Duration) change {
		return func(k *pool.Keyed[int]) error { k.Pause("a", d); return nil }
	}
	every := func(d time.Duration) change { return set(pool.PerKey{Rate: sluice.Every(d)}) }
	stop := set(pool.PerKey{Rate: sluice.PerSecond(0)})

	// Items arrive at 10 s, and left alone would start at 10, 10, 14 and 18 s.
	for name, tc := range map[string]struct {
		at   map[int]change // by the second
		want string
	}{
		"a rate, inheriting Burst":     {map[int]change{0: every(s)}, "0@10s 1@10s 2@11s 3@12s"},
		"a Burst, inheriting the rate": {map[int]change{0: set(pool.PerKey{Burst: 3})}, "0@10s 1@10s 2@10s 3@14s"},
		"a cap on workers":             {map[int]change{0: set(pool.PerKey{Workers: 1})}, "0@10s 1@10.5s 2@14s 3@18s"},
		"no inheriting from the last":  {map[int]change{0: every(s), 1: set(pool.PerKey{Burst: 3})}, "0@10s 1@10s 2@10s 3@14s"},
		"faster while items wait":      {map[int]change{12: every(s)}, "0@10s 1@10s 2@12.5s 3@13.5s"},
		"slower while items wait":      {map[int]change{12: every(8 * s)}, "0@10s 1@10s 2@16s 3@24s"},
		"the same rate again":          {map[int]change{11: every(4 * s), 13: every(4 * s)}, "0@10s 1@10s 2@14s 3@18s"},
		"an override ends":             {map[int]change{0: every(2 * s), 11: set(pool.PerKey{})}, "0@10s 1@10s 2@13s 3@17s"},
		"rate 0 holds stored tokens":   {map[int]change{0: stop, 20: set(pool.PerKey{})}, "0@20s 1@20s 2@24s 3@28s"},
		"rate 0 earns none":            {map[int]change{11: stop, 20: set(pool.PerKey{})}, "0@10s 1@10s 2@23s 3@27s"},
		"a pause before any item":      {map[int]change{0: pause(20 * s)}, "0@20s 1@20s 2@24s 3@28s"},
		"a pause while items wait":     {map[int]change{11: pause(4 * s)}, "0@10s 1@10s 2@15s 3@18s"},
		"a pause is never shortened":   {map[int]change{11: pause(9 * s), 12: pause(s), 13: every(s)}, "0@10s 1@10s 2@20s 3@20s"},
		"a pause is lengthened":        {map[int]change{11: pause(4 * s), 12: pause(8 * s)}, "0@10s 1@10s 2@20s 3@20s"},
		"a pause of nothing":           {map[int]change{11: pause(0), 12: pause(math.MinInt64)}, "0@10s 1@10s 2@14s 3@18s"},
		"an endless pause":             {map[int]change{1: pause(math.MaxInt64)}, ""},
	} {
		bubble(t, name, func(t *testing.T) {
			log := newTimeline()
			k := openKeyed(t, pool.Config{Workers: 9}, pool.PerKey{Rate: sluice.Every(4 * s), Burst: 2}, log.record(take(s/2)))
			for second := range 30 {
				if second == 10 {
					submitKeyed(t, k, upTo(4)...)
				} else if change := tc.at[second]; change != nil {
					require.NoError(t, change(k))
				}
				pass(s)
			}
			assert.Equal(t, tc.want, log.String())
		})
	}
}

func TestPausedKeySpendsNoOverallToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, limit := newTimeline(), newBucket(t, sluice.PerSecond(1))
		k := openKeyed(t, pool.Config{Workers: 2, Limiter: limit}, lax, log.record(succeed))
		submitKeyed(t, k, 0, 1)
		pass(500 * ms)
		k.Pause("a", 5*time.Second)
		pass(time.Second)
		submitKeyed(t, k, 10)
		require.NoError(t, k.Drain(bg))
		assert.Equal(t, "0@0s 10@1.5s 1@5.5s", log.String())
		assert.EqualValues(t, 3, limit.Stats().Admitted)
	})
}

func TestForgettingAKeyResetsNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newTimeline()
		k := openKeyed(t, pool.Config{Workers: 1}, pool.PerKey{Rate: sluice.PerHour(1)}, log.record(succeed))
		require.NoError(t, k.Override("b", pool.PerKey{Rate: sluice.PerMinute(1)}))
		submitKeyed(t, k, 0, 10)
		pass(59 * time.Minute)
		submitKeyed(t, k, 1, 11, 12)
		require.NoError(t, k.Drain(bg))
		assert.Equal(t, "0@0s 10@0s 11@59m0s 1@1h0m0s 12@1h0m0s", log.String())
	})
}

func TestFullKeyHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := openKeyed(t, pool.Config{Workers: 1, Queue: 4}, pool.PerKey{Rate: sluice.PerHour(1), Queue: 2}, succeed)
		submitKeyed(t, k, 0, 1, 2)
		require.ErrorIs(t, k.TrySubmit(bg, "a", 9), sluice.ErrFull)
		forKey := block(t, func() error { return k.Submit(bg, "a", 3) })
		submitKeyed(t, k, 10, 11, 12)
		require.ErrorIs(t, k.TrySubmit(bg, "c", 9), sluice.ErrFull)
		forAll := block(t, func() error { return k.Submit(bg, "c", 20) })

		require.NoError(t, k.Override("b", pool.PerKey{Rate: sluice.PerSecond(1)}))
		require.NoError(t, <-forAll)
		synctest.Wait()
		require.Empty(t, forKey)
		require.NoError(t, k.Override("a", pool.PerKey{Queue: 3}))
		require.NoError(t, <-forKey)
		assert.Equal(t, map[string][]int{"a": {1, 2, 3}, "b": {12}}, k.Close())
		assert.Nil(t, k.Close())
		assert.ErrorIs(t, k.Override("a", lax), sluice.ErrClosed)
	})
}

func TestCancelledSubmitterGivesUpItsPlaceInAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := openKeyed(t, pool.Config{Workers: 1, Queue: 1}, pool.PerKey{Rate: sluice.PerSecond(1), Queue: 1}, succeed)
		k.Pause("b", time.Hour)
		submitKeyed(t, k, 0, 1)
		ctx, cancel := context.WithCancel(bg)
		first := block(t, func() error { return k.Submit(ctx, "b", 10) })
		second := block(t, func() error { return k.Submit(bg, "b", 11) })
		cancel()
		require.ErrorIs(t, <-first, context.Canceled)
		require.NoError(t, <-second)
		assert.Equal(t, map[string][]int{"b": {11}}, k.Close())
	})
}

func TestFanOutPassesAKeysQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var k *pool.Keyed[int]
		k = openKeyed(t, pool.Config{Workers: 1}, pool.PerKey{Rate: sluice.PerSecond(1), Queue: 1}, func(ctx context.Context, _ int) error {
			for _, i := range []int{1, 2, 10, 11} {
				if err := k.Submit(ctx, keyOf(i), i); err != nil {
					return err
				}
			}
			return k.TrySubmit(ctx, "b", 12)
		})
		submitKeyed(t, k, 0)
		require.ErrorIs(t, k.Drain(bg), sluice.ErrFull)
		assert.Equal(t, map[string][]int{"a": {0, 1, 2}, "b": {10, 11}}, k.Close())
	})
}

func TestNewBurstKeepsAKeysTokensInHand(t *testing.T) {
	for name, tc := range map[string]struct {
		from, spent, to int
		want            string
	}{
		"smaller, and spent": {100, 100, 1, "0@1s 1@2s 2@3s"},
		"smaller":            {100, 1, 2, "0@0s 1@0s 2@1s"},
		"larger":             {2, 1, 100, "0@0s 1@1s 2@2s"},
		"of a new key":       {1, 0, 3, "0@0s 1@0s 2@0s"},
	} {
		bubble(t, name, func(t *testing.T) {
			log := newTimeline()
			k := openKeyed(t, pool.Config{Workers: 4}, pool.PerKey{Rate: sluice.PerSecond(1), Burst: tc.from}, log.record(succeed))
			submit(t, oneKey{k, "a"}, upTo(tc.spent)...)
			synctest.Wait()
			log.starts = nil
			require.NoError(t, k.Override("a", pool.PerKey{Burst: tc.to}))
			submit(t, oneKey{k, "a"}, upTo(3)...)
			require.NoError(t, k.Drain(bg))
			assert.Equal(t, tc.want, log.String())
		})
	}
}

func TestKeysMayHaveOnlyACapOnWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := newTimeline()
		k := openKeyed(t, pool.Config{Workers: 9}, pool.PerKey{Workers: 2}, log.record(take(time.Second)))
		assertInvalid(t, k.Override("b", pool.PerKey{Adaptive: true}), "PerKey.Adaptive")
		require.NoError(t, k.Override("b", pool.PerKey{Rate: sluice.PerMinute(30)}))
		assert.Equal(t, []float64{0, 0.5}, []float64{k.Rate("a"), k.Rate("b")})
		submitKeyed(t, k, 0, 1, 2, 10, 11)
		require.NoError(t, k.Drain(bg))
		assert.Equal(t, "0@0s 1@0s 10@0s 2@1s 11@2s", log.String())
	})
}
