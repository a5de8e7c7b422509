package calendar

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

// zones maps a name to its *time.Location. Loading one reads a file, and each claim names its zone anew.
var zones sync.Map //nolint:gochecknoglobals // a cache of immutable values

var (
	// zoneName leaves out the other paths to a zone's file, such as "./UTC". They would load on
	// some machines only, and there is no end of them to fill the cache with.
	zoneName = regexp.MustCompile(`^[A-Za-z][\w+-]*(/[\w+-]+)*$`)
	word     = regexp.MustCompile(`[a-z]+`)
)

// LoadZone returns the IANA zone with the given name. It returns one pointer for each name.
func LoadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if strings.EqualFold(name, "Local") || strings.EqualFold(name, "localtime") {
		return nil, fmt.Errorf("%q differs from one machine to the next; name a zone, such as America/Los_Angeles", name)
	}
	loaded, err := time.LoadLocation(name)
	if err != nil || !zoneName.MatchString(name) {
		return nil, unknownZone(name, time.LoadLocation)
	}
	zone, _ := zones.LoadOrStore(name, loaded)
	return zone.(*time.Location), nil
}

// unknownZone tells a misspelt name from a machine with no zones, by asking load for a zone that
// every database has.
func unknownZone(name string, load func(string) (*time.Location, error)) error {
	const embed = `embed Go's zones with import _ "time/tzdata"`
	if _, err := load("America/Los_Angeles"); err != nil {
		return fmt.Errorf("%.60q cannot be loaded, because this machine has no time zones: install tzdata, or %s", name, embed)
	}
	return fmt.Errorf("%.60q is not among this machine's time zones: check its spelling, as in America/Los_Angeles or UTC; "+
		"if it is right, %s", name, embed)
}

// ZoneOf returns the zone whose calendar a valid fixed window follows, or nil if it follows
// none. A month that names no zone is UTC's.
func ZoneOf(name string, period time.Duration) *time.Location {
	switch {
	case !Applies(name, period):
		return nil
	case name == "":
		return time.UTC
	}
	zone, _ := LoadZone(name)
	return zone
}

// ParseZone returns the name of a zone as a person typed it, in any letter case and perhaps with
// spaces: "america/los angeles" is America/Los_Angeles. The few names with capitals in odd places,
// such as Antarctica/McMurdo, must be exact.
func ParseZone(text string) (string, error) {
	usual := word.ReplaceAllStringFunc(strings.ToLower(strings.Join(strings.Fields(text), "_")), capitalize)
	if _, err := LoadZone(usual); err == nil {
		return usual, nil
	}
	_, err := LoadZone(text)
	return text, err
}

// capitalize writes a lower-case word as the names of zones do.
func capitalize(word string) string {
	switch word {
	case "us", "utc", "gmt":
		return strings.ToUpper(word)
	case "of", "es", "au":
		return word
	}
	return strings.ToUpper(word[:1]) + word[1:]
}
