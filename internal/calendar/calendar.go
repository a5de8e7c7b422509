// Package calendar finds where a day, a week or a month begins in a time zone.
package calendar

import (
	"time"
)

// The periods that a calendar has. Each stands for the calendar's own, which may be
// longer or shorter. Month is the mean of the Gregorian calendar.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Month = 2_629_746 * time.Second
)

// HasPeriod reports whether period is a Day, a Week or a Month.
func HasPeriod(period time.Duration) bool { return period == Day || period == Week || period == Month }

// Applies reports whether a fixed window with this zone and period follows a calendar. Other
// fixed windows have periods of one length, which count from the Unix epoch.
func Applies(zone string, period time.Duration) bool { return zone != "" || period == Month }

// Next returns when the period after the one that contains at begins. Times count from
// the Unix epoch, and the result saturates. A week begins on Monday.
func Next(zone *time.Location, period, at time.Duration) time.Duration {
	epoch := time.Unix(0, 0)
	t := epoch.Add(at).In(zone)
	year, month, day := t.Date()
	switch period {
	case Month:
		month, day = month+1, 1
	case Week:
		sinceMonday := (int(t.Weekday()) + 6) % 7
		day += 7 - sinceMonday
	default:
		day++
	}
	return firstShowing(time.Date(year, month, day, 0, 0, 0, 0, time.UTC), t).Sub(epoch)
}

// firstShowing returns the first moment, from t on, at which the clocks in t's zone show at least
// what a clock in UTC shows at wall.
//
// time.Date cannot be asked, because it promises nothing for a time that the clocks skip or show
// twice. Havana's skip from midnight to 01:00 in spring, and go back from 01:00 to midnight in autumn.
func firstShowing(wall, t time.Time) time.Time {
	for {
		_, offset := t.Zone()
		reached := wall.Add(-time.Duration(offset) * time.Second) // if the clocks are left alone
		if !reached.After(t) {                                    // they were put forward, to it or past it
			return t
		}
		// With no change to come, ZoneBounds gives the zero Time. On the last day of some leap
		// years it gives a time that is past.
		_, change := t.ZoneBounds()
		if !change.After(t) || reached.Before(change) {
			return reached
		}
		t = change
	}
}
