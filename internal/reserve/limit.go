package reserve

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/calendar"
)

// Algorithm is sluice.Algorithm, which this package cannot name: the root package imports it.
type Algorithm int

// The algorithms, numbered as in package sluice.
const (
	TokenBucket Algorithm = iota + 1
	FixedWindow
	SlidingWindow
	SlidingLog
)

// Limit is a limit on one count.
type Limit struct {
	Key string
	// Name sets apart counts of one Key that would otherwise be the same. Take uses "".
	Name      string
	Algorithm Algorithm
	Rate      arith.Rate     // of 0 only in a Peek or a Reset
	Zone      *time.Location // of a FixedWindow that follows a calendar
	Quota     int64          // the most in use at once: a bucket's Burst, or a window's N
	Keep      int64          // what a call must leave unused. One too large for that waits for the whole Quota
	Margin    time.Duration  // a charge comes back as if it had been made this much later

	// Level is 0 for a Waiter's own limit, 1 for its parent's, and so on, as in its Scopes. A
	// waiter that is held back at one level keeps no room at those above.
	Level int
}

// NewLimit converts the fields of a valid sluice.Limit.
func NewLimit(key string, a Algorithm, rate arith.Rate, quota int, zone string) Limit {
	l := Limit{Key: key, Algorithm: a, Rate: rate, Quota: int64(quota)}
	if a == FixedWindow {
		l.Zone = calendar.ZoneOf(zone, rate.Per)
	}
	return l
}

// Refill returns how long n tokens take to come back at the limit's rate.
func (l *Limit) Refill(n int64) time.Duration {
	d, _ := arith.MulDiv(n, int64(l.Rate.Per), 0, int64(l.Rate.N))
	return time.Duration(d)
}

// ID names a count. It leaves out the limit's size, and a bucket's rate, so a count outlasts
// any change of those.
type ID struct {
	Key, Name string
	Algorithm Algorithm
	Per       time.Duration // 0 for a bucket
	Zone      *time.Location
}

// ID returns the name of the limit's count.
func (l *Limit) ID() ID {
	if l.Algorithm == TokenBucket {
		return ID{Key: l.Key, Name: l.Name, Algorithm: TokenBucket}
	}
	return ID{l.Key, l.Name, l.Algorithm, l.Rate.Per, l.Zone}
}
