package calendar

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sinceEpoch(t time.Time) time.Duration { return time.Duration(t.UnixNano()) }

func load(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := LoadZone(name)
	require.NoError(t, err)
	return zone
}

func TestNext(t *testing.T) {
	for name, c := range map[string]struct {
		zone     string
		period   time.Duration
		at, want string
	}{
		"a day of 23 hours":              {"America/Los_Angeles", Day, "2024-03-10T00:00:00-08:00", "2024-03-11T00:00:00-07:00"},
		"a day of 25 hours":              {"America/Los_Angeles", Day, "2024-11-03T00:00:00-07:00", "2024-11-04T00:00:00-08:00"},
		"a day of 23.5 hours":            {"Australia/Lord_Howe", Day, "2024-10-06T00:00:00+10:30", "2024-10-07T00:00:00+11:00"},
		"its last nanosecond":            {"Asia/Kathmandu", Day, "2024-05-01T23:59:59.999999999+05:45", "2024-05-02T00:00:00+05:45"},
		"midnight skipped, west":         {"America/Havana", Day, "2024-03-09T12:00:00-05:00", "2024-03-10T01:00:00-04:00"},
		"midnight skipped, east":         {"Asia/Beirut", Day, "2024-03-30T12:00:00+02:00", "2024-03-31T01:00:00+03:00"},
		"midnight repeated, west":        {"America/Havana", Day, "2024-11-02T12:00:00-04:00", "2024-11-03T00:00:00-04:00"},
		"midnight repeated, east":        {"Asia/Amman", Day, "2021-10-28T12:00:00+03:00", "2021-10-29T00:00:00+03:00"},
		"between the two midnights":      {"America/Havana", Day, "2024-11-03T00:30:00-04:00", "2024-11-04T00:00:00-05:00"},
		"the last hour repeated":         {"America/Santiago", Day, "2024-04-06T23:30:00-03:00", "2024-04-07T00:00:00-04:00"},
		"back over midnight":             {"America/St_Johns", Day, "2010-11-06T23:30:00-03:30", "2010-11-07T00:00:00-03:30"},
		"a whole day skipped":            {"Pacific/Apia", Day, "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		"the end of a far leap year":     {"Europe/Berlin", Day, "2040-12-31T12:00:00+01:00", "2041-01-01T00:00:00+01:00"},
		"a week, from Sunday":            {"Asia/Tokyo", Week, "2024-12-29T23:59:59+09:00", "2024-12-30T00:00:00+09:00"},
		"a week, from Monday":            {"Asia/Tokyo", Week, "2024-12-30T00:00:00+09:00", "2025-01-06T00:00:00+09:00"},
		"a week with a change":           {"Europe/Berlin", Week, "2024-03-25T00:00:00+01:00", "2024-04-01T00:00:00+02:00"},
		"a month, from the 31st":         {"UTC", Month, "2023-01-31T10:00:00Z", "2023-02-01T00:00:00Z"},
		"a leap February":                {"UTC", Month, "2024-02-29T00:00:00Z", "2024-03-01T00:00:00Z"},
		"a month that UTC has left":      {"America/Los_Angeles", Month, "2024-12-31T20:00:00-08:00", "2025-01-01T00:00:00-08:00"},
		"a month with no first midnight": {"America/Asuncion", Month, "2023-09-15T00:00:00-04:00", "2023-10-01T01:00:00-03:00"},
	} {
		at, err := time.Parse(time.RFC3339, c.at)
		require.NoError(t, err)
		zone := load(t, c.zone)
		got := time.Unix(0, int64(Next(zone, c.period, sinceEpoch(at)))).In(zone)
		assert.Equal(t, c.want, got.Format(time.RFC3339Nano), name)
	}
}

// Periods must follow one another with no gap, and each must end just where the zone's date,
// week or month changes.
func TestPeriodsEndWhereTheCalendarTurns(t *testing.T) {
	labels := map[time.Duration]func(time.Time) [2]int{
		Day:   func(t time.Time) [2]int { return [2]int{t.Year(), t.YearDay()} },
		Week:  func(t time.Time) [2]int { year, week := t.ISOWeek(); return [2]int{year, week} },
		Month: func(t time.Time) [2]int { return [2]int{t.Year(), int(t.Month())} },
	}
	from, to := sinceEpoch(time.Date(2012, 1, 1, 0, 0, 0, 0, time.UTC)), sinceEpoch(time.Date(2045, 1, 1, 0, 0, 0, 0, time.UTC))
	for _, name := range []string{
		"UTC", "America/Los_Angeles", "America/Havana", "America/Santiago", "America/Sao_Paulo", "America/Nuuk", "Atlantic/Azores",
		"Africa/Cairo", "Africa/Casablanca", "Asia/Gaza", "Asia/Tehran", "Asia/Pyongyang", "Antarctica/Troll", "Pacific/Chatham",
	} {
		zone := load(t, name)
		for period, label := range labels {
			labelAt := func(at time.Duration) [2]int { return label(time.Unix(0, int64(at)).In(zone)) }
			for start := from; start < to; {
				end := Next(zone, period, start)
				turnsThere := labelAt(end-1) == labelAt(start) && labelAt(end) != labelAt(start)
				if end <= start || !turnsThere || Next(zone, period, end-1) != end {
					t.Fatalf("%s: the %v from %v ends at %v", name, period, time.Unix(0, int64(start)).In(zone), time.Unix(0, int64(end)).In(zone))
				}
				start = end
			}
		}
	}
}

func TestNextSaturates(t *testing.T) {
	for _, period := range []time.Duration{Day, Week, Month} {
		assert.EqualValues(t, int64(math.MaxInt64), Next(time.UTC, period, math.MaxInt64-time.Minute))
	}
}
