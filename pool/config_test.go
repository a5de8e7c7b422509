package pool_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

func assertInvalid(t *testing.T, err error, field string) {
	t.Helper()
	require.ErrorIs(t, err, sluice.ErrInvalid, field)
	assert.ErrorContains(t, err, field)
}

var badRates = []sluice.Rate{
	sluice.PerSecond(-1), {N: 1}, sluice.Every(-time.Second), sluice.PerSecond(10_000_001), sluice.PerSecond(2e9),
}

func TestBadConfig(t *testing.T) {
	rate, limiter := sluice.PerSecond(1), limiterFunc(func(context.Context) error { return nil })
	bad := map[string][]pool.Config{
		"Workers":  {{}, {Workers: -1}, {Workers: 1<<24 + 1}, {Rate: rate}},
		"Rate":     {{Workers: 1, Rate: sluice.PerSecond(0)}},
		"Burst":    {{Workers: 1, Burst: 2}, {Workers: 1, Rate: rate, Burst: -1}, {Workers: 1, Rate: rate, Burst: math.MaxInt}},
		"Limiter":  {{Workers: 1, Rate: rate, Limiter: limiter}},
		"Queue":    {{Workers: 1, Queue: -1}, {Workers: 1, Queue: 1<<24 + 1}},
		"Attempts": {{Workers: 1, Rate: rate, Attempts: -1}},
		"MaxPause": {{Workers: 1, MaxPause: -1}},
	}
	for _, r := range badRates {
		bad["Rate"] = append(bad["Rate"], pool.Config{Workers: 1, Rate: r})
	}
	for field, configs := range bad {
		bubble(t, field, func(t *testing.T) {
			for _, cfg := range configs {
				_, err := pool.New(bg, cfg, succeed)
				assertInvalid(t, err, field)
				_, err = pool.NewKeyed(bg, cfg, lax, succeed)
				assertInvalid(t, err, field)
				assertInvalid(t, pool.Each(bg, cfg, slices.Values(upTo(1)), succeed), field)
				_, err = collect(t, pool.Map(bg, cfg, slices.Values(upTo(1)), echo(succeed)))
				assertInvalid(t, err, field)
			}
		})
	}
}

func TestBadPerKey(t *testing.T) {
	rate, cfg := sluice.PerSecond(1), pool.Config{Workers: 1}
	bad := map[string][]pool.PerKey{
		"Burst":   {{Rate: rate, Burst: -1}, {Rate: rate, Burst: 1<<20 + 1}},
		"Workers": {{Rate: rate, Workers: -1}},
		"Queue":   {{Rate: rate, Queue: -1}, {Rate: rate, Queue: 1<<24 + 1}},
	}
	for _, r := range badRates {
		bad["Rate"] = append(bad["Rate"], pool.PerKey{Rate: r})
	}
	k := openKeyed(t, cfg, lax, succeed)
	for field, limits := range bad {
		for _, each := range limits {
			_, err := pool.NewKeyed(bg, cfg, each, succeed)
			assertInvalid(t, err, "PerKey."+field)
			assertInvalid(t, k.Override("a", each), "PerKey."+field)
		}
	}
	for _, forgotten := range []sluice.Rate{{}, sluice.PerSecond(0)} {
		_, err := pool.NewKeyed(bg, cfg, pool.PerKey{Rate: forgotten}, succeed)
		assertInvalid(t, err, "PerKey.Rate")
	}
}

func TestNilArguments(t *testing.T) {
	cfg, in := pool.Config{Workers: 1, Rate: sluice.PerSecond(1)}, slices.Values(upTo(1))
	_, err := pool.New[int](bg, cfg, nil)
	assertInvalid(t, err, "handler")
	_, err = pool.NewKeyed[int](bg, cfg, lax, nil)
	assertInvalid(t, err, "handler")
	assertInvalid(t, pool.Each(bg, cfg, in, nil), "handler")
	assertInvalid(t, pool.Each(bg, cfg, nil, succeed), "sequence")
	_, err = collect(t, pool.Map[int, int](bg, cfg, in, nil))
	assertInvalid(t, err, "function")
	_, err = collect(t, pool.Map(bg, cfg, nil, echo(succeed)))
	assertInvalid(t, err, "sequence")
}

func TestLargestSettings(t *testing.T) {
	cfg := pool.Config{
		Workers: 1 << 24, Queue: 1 << 24, Rate: sluice.PerSecond(10_000_000), Burst: 2,
		Attempts: math.MaxInt, MaxPause: math.MaxInt64,
	}
	synctest.Test(t, func(t *testing.T) {
		got, err := collect(t, pool.Map(bg, cfg, slices.Values(upTo(5)), echo(succeed)))
		require.NoError(t, err)
		assert.Equal(t, upTo(5), got)
	})
}

func TestDefaultQueue(t *testing.T) {
	both(t, func(t *testing.T, k kind) {
		p := k.open(t, pool.Config{Workers: 1}, hang)
		submit(t, p, 0)
		synctest.Wait()
		waiting := 0
		for waiting <= 100_000 && p.TrySubmit(bg, 1) == nil {
			waiting++
		}
		assert.Equal(t, map[kind]int{plain: 1024, keyed: 100_000}[k], waiting)
	})
}
