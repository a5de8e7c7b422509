package sluice

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/calendar"
)

// Algorithm is a way of counting against a [Limit]. The zero value is invalid.
type Algorithm int

// The algorithms, for a Rate of N per Per.
const (
	// TokenBucket admits Burst + Rate×T in any span T.
	TokenBucket Algorithm = iota + 1
	// FixedWindow admits N in each window, aligned to the Unix epoch or to a
	// calendar, and so up to 2N across a boundary.
	FixedWindow
	// SlidingWindow never admits more than N in any span of Per, and gives a
	// greedy caller over 97% of the rate, in constant memory.
	SlidingWindow
	// SlidingLog admits exactly N in any span of Per, and keeps up to N entries.
	SlidingLog
)

const wantAlgorithm = "want token-bucket, fixed-window, sliding-window or sliding-log"

// String returns the algorithm's name, such as "token-bucket".
func (a Algorithm) String() string {
	if !a.valid() {
		return fmt.Sprintf("Algorithm(%d)", int(a))
	}
	return [...]string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"}[a-1]
}

// MarshalText returns the algorithm's name.
func (a Algorithm) MarshalText() ([]byte, error) {
	if !a.valid() {
		return nil, a.invalid()
	}
	return []byte(a.String()), nil
}

// UnmarshalText reads a name in any letter case, with its words joined by a
// hyphen, an underscore, a space or nothing.
func (a *Algorithm) UnmarshalText(text []byte) error {
	bare := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	for known := TokenBucket; known.valid(); known++ {
		if strings.EqualFold(bare(strings.TrimSpace(string(text))), bare(known.String())) {
			*a = known
			return nil
		}
	}
	return invalid("Algorithm", fmt.Sprintf("%.40q, %s", text, wantAlgorithm))
}

func (a Algorithm) valid() bool { return a >= TokenBucket && a <= SlidingLog }

func (a Algorithm) invalid() error {
	return invalid("Algorithm", fmt.Sprintf("%d, %s", int(a), wantAlgorithm))
}

// Limit is a rate and the way to count against it.
type Limit struct {
	Algorithm Algorithm
	Rate      Rate
	// Burst is the size of a TokenBucket, and 0 for the other algorithms. It has
	// no default: with 1, "100/s" would refuse a browser's second request.
	Burst int
	// Zone is the IANA zone, such as "America/Los_Angeles", whose calendar a FixedWindow
	// by the day, week or [Month] follows. A week then starts on Monday. Without a Zone, a
	// Month is UTC's. It is "" for any other limit.
	Zone string `json:",omitempty"`
}

// Quota returns the most that the limit admits at once: a token bucket's Burst,
// or a window's N. A larger cost can never fit.
func (l Limit) Quota() int {
	if l.Algorithm == TokenBucket {
		return l.Burst
	}
	return l.Rate.N
}

// Validate returns an error that wraps [ErrInvalid] and names the field, unless
// the limit is well formed. A rate of 0 is well formed: it admits nothing.
func (l Limit) Validate() error {
	switch {
	case !l.Algorithm.valid():
		return l.Algorithm.invalid()
	case !l.Rate.valid():
		return l.Rate.invalid()
	case l.Algorithm == TokenBucket && l.Burst < 1:
		return invalid("Burst", fmt.Sprintf("%d, want at least 1 for a token bucket", l.Burst))
	case l.Algorithm != TokenBucket && l.Burst != 0:
		return invalid("Burst", fmt.Sprintf("%d, but %v takes none", l.Burst, l.Algorithm))
	case l.Algorithm == FixedWindow && l.Rate.Per > Month && l.Rate.Per%Month == 0:
		return invalid("Rate", l.Rate.String()+", but a fixed window follows the calendar for one month only")
	case l.Zone != "":
		return l.validateZone()
	}
	return nil
}

func (l Limit) validateZone() error {
	if l.Algorithm != FixedWindow || !calendar.HasPeriod(l.Rate.Per) {
		return invalid("Zone", fmt.Sprintf("%.60q, but only a fixed window by the day, week or month takes one", l.Zone))
	}
	if _, err := calendar.LoadZone(l.Zone); err != nil {
		return invalid("Zone", err.Error())
	}
	return nil
}
