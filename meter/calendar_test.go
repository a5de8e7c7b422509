package meter_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

const day = 24 * time.Hour

func byCalendar(n int, per time.Duration, zone string) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: n, Per: per}, Zone: zone}
}

func sleepUntil(t *testing.T, moment string) {
	t.Helper()
	at, err := time.Parse(time.RFC3339, moment)
	require.NoError(t, err)
	time.Sleep(time.Until(at))
}

func TestFixedWindowsFollowTheCalendar(t *testing.T) {
	const pacific = "America/Los_Angeles"
	for name, c := range map[string]struct {
		limit   sluice.Limit
		from    string
		lengths []time.Duration
	}{
		"spring": {byCalendar(3, day, pacific), "2024-03-09T18:00:00-08:00", []time.Duration{6 * time.Hour, 23 * time.Hour, day}},
		"autumn": {byCalendar(3, day, pacific), "2024-11-02T18:00:00-07:00", []time.Duration{6 * time.Hour, 25 * time.Hour, day}},
		"weeks":  {byCalendar(3, 7*day, pacific), "2024-03-01T00:00:00-08:00", []time.Duration{3 * day, 7*day - time.Hour, 7 * day}},
		"months": {byCalendar(3, sluice.Month, ""), "2024-01-31T00:00:00Z", []time.Duration{day, 29 * day, 31 * day, 30 * day}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sleepUntil(t, c.from)
				waited, reserved := drained(t, c.limit), drained(t, c.limit)
				var sum time.Duration
				for _, length := range c.lengths {
					sum += length
					assert.Equal(t, sum, reserve(t, reserved, 3).Delay())
				}
				for _, length := range c.lengths {
					assert.Equal(t, sluice.Decision{RetryAfter: length, ResetAfter: length}, waited.Peek(1))
					startWait(waited, 3).grantedAfter(t, length)
				}
			})
		})
	}
}

func TestANewZoneKeepsTheTokensInUseUntilItsOwnMidnight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sleepUntil(t, "2024-06-01T12:00:00Z")
		m := drained(t, byCalendar(3, day, "America/Los_Angeles"))
		require.NoError(t, m.SetLimit(byCalendar(3, day, "Asia/Tokyo")))
		startWait(m, 1).grantedAfter(t, 3*time.Hour)
	})
}

func TestMonthsBookedForCenturiesEndInAnError(t *testing.T) {
	m := newMeter(t, byCalendar(1, sluice.Month, ""))
	var err error
	for range 300 * 12 {
		_, err = m.Reserve(1)
	}
	assert.ErrorIs(t, err, sluice.ErrFull)
}
