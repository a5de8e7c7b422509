package sluice

import (
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/ratetext"
)

// Rate is N events in each period of length Per. It is exact: 10 per 13 seconds
// is never rounded to a float or to an interval.
//
// The zero Rate means "not set". A rate of 0, such as PerSecond(0), pauses a
// limit when given to a setter. Constructors reject it, since there it is
// usually a forgotten setting.
type Rate struct {
	N   int
	Per time.Duration
}

// PerSecond returns a rate of n a second.
func PerSecond(n int) Rate { return Rate{n, time.Second} }

// PerMinute returns a rate of n a minute.
func PerMinute(n int) Rate { return Rate{n, time.Minute} }

// PerHour returns a rate of n an hour.
func PerHour(n int) Rate { return Rate{n, time.Hour} }

// Month is the mean length of a month. As the period of a [FixedWindow] it stands for
// the calendar's month.
const Month time.Duration = calendar.Month

// PerMonth returns a rate of n a [Month].
func PerMonth(n int) Rate { return Rate{n, Month} }

// Every returns a rate of one in each interval d.
func Every(d time.Duration) Rate { return Rate{1, d} }

// ParseRate reads a count, then "/" or "per", then a period: "100/s", "5/10m",
// "1,000/day", "1k req/s", "100 requests per minute" or "3/1h30m". It also reads
// "100 rps" and "60 rpm". Letter case and spacing are free. Periods run from
// nanoseconds to months: "m" is a minute, and "month" or "mo" is a [Month].
//
// A fractional count lengthens the period, so "0.5/s" is 1 per 2 seconds. One with
// too many digits for that is rounded down.
//
// Errors wrap [ErrInvalid]. Text with two readings is refused: "1.000/day" (one or
// a thousand) and "100/1M" (a minute or a month). So is text over 100 bytes.
func ParseRate(s string) (Rate, error) {
	var r Rate
	text, err := ratetext.Parse(s)
	switch {
	case err != nil:
	case text.Unit != "":
		err = fmt.Errorf("cannot read %q after the count, want requests, calls or no word", text.Unit)
	default:
		r.N, r.Per, err = text.Whole(math.MaxInt64)
	}
	if err != nil {
		return Rate{}, invalid(fmt.Sprintf("rate %.100q", s), err.Error())
	}
	return r, nil
}

// String returns the rate as [ParseRate] reads it, such as "100/s", "5/10min" or
// "50000/month". The zero Rate is "unset".
func (r Rate) String() string { return ratetext.Format(r) }

// MarshalText returns the rate's String, or no text for the zero Rate.
func (r Rate) MarshalText() ([]byte, error) {
	if r == (Rate{}) {
		return nil, nil
	}
	if !r.valid() {
		return nil, r.invalid()
	}
	return []byte(r.String()), nil
}

// UnmarshalText reads a rate as [ParseRate] does, and no text as the zero Rate.
// It makes a Rate fit for flag.TextVar, JSON and YAML.
func (r *Rate) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*r = Rate{}
		return nil
	}
	parsed, err := ParseRate(string(text))
	if err == nil {
		*r = parsed
	}
	return err
}

func (r Rate) valid() bool { return r.N >= 0 && r.Per > 0 }

func (r Rate) invalid() error {
	return invalid("Rate", r.String()+", want a count of 0 or more in a period above 0")
}
