package priority

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/pace"
)

// No timer is late in a bubble, so this test makes up the clock's readings.
func TestLateTokensAreKeptForACallerOnItsWayBack(t *testing.T) {
	const now = time.Second
	for name, c := range map[string]struct {
		late, backBy time.Duration
		lent         bool
	}{
		"just served":        {pace.HandOff, now + 1, false},
		"not back in time":   {pace.HandOff, now, true},
		"plenty for both":    {pace.MaxLate, now + 1, true},
		"the timer was true": {0, now + 1, true},
	} {
		s, err := newScheduler(Limits{Total: sluice.PerSecond(10_000), Tiers: []Tier{{Name: "high"}, {Name: "low"}}}, false)
		require.NoError(t, err)
		g := &gateTiers{sched: s, all: []gateTier{{backBy: c.backBy}, {}}, newcomer: 1, smallUpTo: 20}
		g.Next(pace.Moment{Now: now, Late: c.late})
		assert.Equal(t, c.lent, g.newcomer == nobody, name)
	}
}

func TestRunsOfABatchKeepTheShares(t *testing.T) {
	s, err := newScheduler(Limits{Total: sluice.PerSecond(100_000), Tiers: []Tier{{Name: "high"}, {Name: "low", Min: sluice.PerSecond(20_000)}}}, false)
	require.NoError(t, err)
	g := &gateTiers{sched: s, all: make([]gateTier, 2), newcomer: nobody, smallUpTo: 200}
	for tick := range time.Duration(50) {
		m := pace.Moment{Now: time.Second + tick*pace.Tick, Late: pace.Tick}
		for tier := range g.all {
			g.all[tier].backBy = m.Now + pace.HandOff
		}
		for _, tier := range []int{1, 0, 1, 0} { // the lower tier's caller is back first
			for g.continuesRun(tier, m) {
				continue
			}
		}
	}
	assert.InDelta(t, 4000, g.all[0].stats.Admitted, 5)
	assert.InDelta(t, 1000, g.all[1].stats.Admitted, 5)
}
