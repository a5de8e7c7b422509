// Package calendar finds where a day, a week or a month begins in a time zone.
package calendar

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// The periods that a calendar has. Each stands for the calendar's own, which may be
// longer or shorter. Month is the mean of the Gregorian calendar.
const (
	Day   = 24 * time.Hour
	Week  = 7 * Day
	Month = 2_629_746 * time.Second
)

// zones maps a name to its *time.Location. Loading one reads a file, and each claim names its zone anew.
var zones sync.Map //nolint:gochecknoglobals // a cache of immutable values

// LoadZone returns the IANA zone with the given name. It returns one pointer for each name.
func LoadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if name == "Local" {
		return nil, errors.New(`"Local" differs from one machine to the next; name a zone, such as America/Los_Angeles`)
	}
	loaded, err := time.LoadLocation(name)
	if err != nil {
		return nil, fmt.Errorf(`%.60q is not the name of a zone on this machine: check its spelling, as in America/Los_Angeles, `+
			`or embed the zones with import _ "time/tzdata"`, name)
	}
	zone, _ := zones.LoadOrStore(name, loaded)
	return zone.(*time.Location), nil
}

// ZoneOf returns the zone whose calendar a valid fixed window follows, or nil if its
// periods are all of one length. A month that names no zone is UTC's.
func ZoneOf(name string, period time.Duration) *time.Location {
	if name == "" {
		if period == Month {
			return time.UTC
		}
		return nil
	}
	zone, _ := LoadZone(name)
	return zone
}

// Next returns when the period after the one that contains at begins. Times count from
// the Unix epoch, and a week begins on Monday.
func Next(zone *time.Location, period, at time.Duration) time.Duration {
	t := time.Unix(0, int64(at)).In(zone)
	year, month, day := t.Date()
	switch period {
	case Month:
		month, day = month+1, 1
	case Week:
		day += 7 - int(t.Weekday()+6)%7
	default:
		day++
	}
	next := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if next.Hour() == 23 { // the clocks skip this midnight, and Date chose the hour before
		next = next.Add(time.Hour)
	}
	return time.Duration(next.UnixNano())
}
