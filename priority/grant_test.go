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
		g := &gateTiers{sched: s, all: []gateTier{{backBy: c.backBy}, {}}, newcomer: 1, small: 20}
		g.Next(pace.Moment{Now: now, Late: c.late})
		assert.Equal(t, c.lent, g.newcomer == nobody, name)
	}
}
