package priority_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

func nop(context.Context, int) error { return nil }

func assertInvalid(t *testing.T, err error, field string) {
	t.Helper()
	require.ErrorIs(t, err, sluice.ErrInvalid)
	assert.Contains(t, err.Error(), field)
}

func withBurst(l priority.Limits, burst int) priority.Limits {
	l.Burst = burst
	return l
}

func withTotal(l priority.Limits, total sluice.Rate) priority.Limits {
	l.Total = total
	return l
}

func TestInvalidLimits(t *testing.T) {
	one := limits(10, tier{})
	for name, c := range map[string]struct {
		limits priority.Limits
		field  string
	}{
		"no tiers":              {limits(10), "Tiers"},
		"too many tiers":        {limits(10, make([]tier, 257)...), "Tiers"},
		"no name":               {priority.Limits{Total: perSec(1), Tiers: []tier{{}}}, "Name"},
		"a name twice":          {priority.Limits{Total: perSec(1), Tiers: []tier{{Name: "a"}, {Name: "a"}}}, "Name"},
		"no Total and no Max":   {limits(0, upTo(5), tier{}), "Max"},
		"negative Total":        {withTotal(one, perSec(-1)), "Total"},
		"Total with no period":  {withTotal(one, sluice.Rate{N: 1}), "Total"},
		"Total too high":        {limits(10_000_001, tier{}), "Total"},
		"negative Burst":        {withBurst(one, -1), "Burst"},
		"Burst too large":       {withBurst(one, 1<<20+1), "Burst"},
		"negative Min":          {limits(10, tier{Min: perSec(-1)}), "Min"},
		"negative Max":          {limits(10, upTo(-1)), "Max"},
		"Max too high":          {limits(10, upTo(math.MaxInt)), "Max"},
		"Min above Max":         {limits(10, between(3, 2)), "Min"},
		"Min above Total":       {limits(10, between(11, 20)), "Min"},
		"Mins above Total":      {strict(limits(10, between(6, 10), between(5, 10))), "Min"},
		"Mins leave nothing":    {limits(10, between(10, 10), tier{}), "Strict"},
		"negative tier Burst":   {limits(10, tier{Burst: -1}), "Burst"},
		"tier Burst too large":  {limits(10, tier{Burst: math.MaxInt}), "Burst"},
		"negative Queue":        {limits(10, tier{Queue: -1}), "Queue"},
		"Queue too large":       {limits(10, tier{Queue: 1<<24 + 1}), "Queue"},
		"negative MaxWait":      {limits(10, tier{MaxWait: -1}), "MaxWait"},
		"negative tier Workers": {limits(10, tier{}, tier{Workers: -1}), `Workers: -1, want 0 to 16777216 (in Tiers[1], "b")`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := priority.NewGate(c.limits)
			assertInvalid(t, err, c.field)
			_, err = priority.New(ctx, priority.Config[int]{Limits: c.limits, Workers: 1}, nop)
			assertInvalid(t, err, c.field)
			both(t, one, func(t *testing.T, r *rig) {
				assertInvalid(t, r.SetLimits(c.limits), c.field)
				r.add(0, 2)
				sleep(time.Second)
				assert.Equal(t, times{0, 100 * ms}, r.starts(0))
			})
		})
	}
}

func TestConstructorsRejectARateOfZero(t *testing.T) {
	for field, l := range map[string]priority.Limits{
		"Total": withTotal(limits(0, upTo(1)), perSec(0)),
		"Min":   limits(10, between(0, 1)),
		"Max":   limits(10, upTo(0)),
	} {
		_, err := priority.NewGate(l)
		assertInvalid(t, err, field)
		_, err = priority.New(ctx, priority.Config[int]{Limits: l, Workers: 1}, nop)
		assertInvalid(t, err, field)
	}
}

func TestInvalidConfigAndArguments(t *testing.T) {
	one, shedding := limits(10, tier{}), limits(10, tier{MaxWait: time.Second})
	for field, cfg := range map[string]priority.Config[int]{
		"Workers":  {Limits: one},
		"Attempts": {Limits: one, Workers: 1, Attempts: -1},
		"MaxPause": {Limits: one, Workers: 1, MaxPause: -1},
		"OnDrop":   {Limits: shedding, Workers: 1},
	} {
		_, err := priority.New(ctx, cfg, nop)
		assertInvalid(t, err, field)
	}
	cfg := priority.Config[int]{Limits: one, Workers: 1}
	_, err := priority.New(ctx, cfg, nil)
	assertInvalid(t, err, "handler")

	d, g := dispatch(t, cfg, nop), gate(t, one)
	assertInvalid(t, d.SetLimits(shedding), "OnDrop")
	assertInvalid(t, d.SetWorkers(0), "Workers")
	assertInvalid(t, d.Submit(ctx, "z", 0), `"z"`)
	assertInvalid(t, d.TrySubmit(ctx, "z", 0), `"z"`)
	assertInvalid(t, g.Wait(ctx, "z"), `"z"`)
	_, err = g.Tier("z")
	assertInvalid(t, err, `"z"`)
	assert.False(t, g.Allow("z"))
}

func TestExtremeLimits(t *testing.T) {
	never := sluice.Every(math.MaxInt64)
	for name, c := range map[string]struct {
		limits priority.Limits
		want   int
	}{
		"slowest":          {limits(0, tier{Max: never}, tier{Max: never, MaxWait: math.MaxInt64}), 1},
		"fastest":          {withBurst(limits(0, upTo(10_000_000), upTo(10_000_000)), 1<<20), 3},
		"a tiny Min":       {limits(10_000_000, tier{}, tier{Min: never, Max: sluice.PerHour(1)}), 2},
		"the most tiers":   {limits(1, make([]tier, 256)...), 3},
		"Strict, no spare": {strict(limits(1, between(1, 1), tier{})), 3},
	} {
		t.Run(name, func(t *testing.T) {
			both(t, c.limits, func(t *testing.T, r *rig) {
				r.add(1, 3)
				sleep(time.Hour)
				assert.Len(t, r.starts(1), c.want)
			})
		})
	}
}
