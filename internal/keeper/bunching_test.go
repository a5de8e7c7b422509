package keeper

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/pace"
)

// No timer is late in a bubble, so this hands the schedules their times.
func TestHowSoonACallMayFollowOneThatWasLate(t *testing.T) {
	const ms = time.Millisecond
	bucket := func(perSecond, burst int) sluice.Limit {
		return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: burst}
	}
	for _, c := range []struct {
		limit       sluice.Limit
		margin, gap time.Duration
	}{
		{bucket(50, 1), 0, 21 * ms},
		{bucket(250, 1), 0, 4200 * time.Microsecond},
		{bucket(50, 1), -1, 0},
		{bucket(251, 1), 0, 0},
		{bucket(50, 2), 0, 2 * ms},
		{sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.Rate{N: 1, Per: 19 * ms}}, 0, 10 * ms},
		{sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.Rate{N: 1, Per: 38 * ms}}, 0, 38 * ms},
	} {
		plan, err := NewPlan(Config{Limits: map[string][]sluice.Limit{Calls: {c.limit}}, Margin: c.margin})
		require.NoError(t, err)
		parent := plan.Keeper("")
		child, err := parent.Child(&Plan{terms: new(terms), totals: new(Totals)}, "c")
		require.NoError(t, err)
		child.noteStart(pace.Moment{Now: time.Hour, Late: 15 * ms}, 1)
		assert.Equal(t, c.gap, max(parent.nextStart(1)-time.Hour, 0), "%+v", c)
	}
}
