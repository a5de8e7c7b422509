package sluice

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const maxRateText = 100

var (
	rateForm   = regexp.MustCompile(`^(.*?) ?(?:/| per )(.*)$`)
	countForm  = regexp.MustCompile(`^(\d+|\d*\.\d+)$`)
	periodTerm = regexp.MustCompile(`^ ?(\d+|\d*\.\d+)? ?(\pL+)`)
)

// ParseRate reads a count, then "/" or "per", then a period: "100/s", "5/10m",
// "1000/day", "60 per minute" or "3/1h30m". Letter case and spacing are free.
// Units run from nanoseconds to weeks, and "m" is a minute. A fractional count
// lengthens the period, so "0.5/s" is 1 per 2 seconds.
//
// Errors wrap [ErrInvalid]. Text over 100 bytes is refused.
func ParseRate(s string) (Rate, error) {
	if len(s) > maxRateText {
		return Rate{}, invalid("rate", fmt.Sprintf("the text is over %d bytes", maxRateText))
	}
	r, err := parseRate(strings.Join(strings.Fields(strings.ToLower(s)), " "))
	if err != nil {
		return Rate{}, invalid(fmt.Sprintf("rate %q", s), err.Error())
	}
	return r, nil
}

func parseRate(s string) (Rate, error) {
	m := rateForm.FindStringSubmatch(s)
	if m == nil {
		return Rate{}, errors.New(`want a count and a period, as in "100/s" or "60 per minute"`)
	}
	if !countForm.MatchString(m[1]) {
		return Rate{}, fmt.Errorf("the count %q is not a plain number such as 1000 or 0.5", m[1])
	}
	count := decimal(m[1])
	period, err := parsePeriod(m[2])
	if err != nil {
		return Rate{}, err
	}
	period.Mul(period, new(big.Rat).SetInt(count.Denom()))
	switch n := count.Num(); {
	case n.Cmp(big.NewInt(math.MaxInt)) > 0:
		return Rate{}, errors.New("the count has too many digits")
	case period.Sign() == 0:
		return Rate{}, errors.New("the period is missing or 0")
	case !period.IsInt() || !period.Num().IsInt64():
		return Rate{}, errors.New("the period must be whole nanoseconds, and under 292 years")
	default:
		return Rate{int(n.Int64()), time.Duration(period.Num().Int64())}, nil
	}
}

// parsePeriod adds up terms such as "1h" and "30 min", in nanoseconds.
func parsePeriod(s string) (*big.Rat, error) {
	sum := new(big.Rat)
	for first := true; s != ""; first = false {
		m := periodTerm.FindStringSubmatch(s)
		if m == nil || m[1] == "" && !first {
			return nil, fmt.Errorf("cannot read %q as a period", strings.TrimSpace(s))
		}
		term := big.NewRat(int64(unit(m[2])), 1)
		if term.Sign() == 0 {
			return nil, fmt.Errorf("unknown unit %q, want ms, s, min, hour, day or week", m[2])
		}
		if m[1] != "" {
			term.Mul(term, decimal(m[1]))
		}
		sum.Add(sum, term)
		s = s[len(m[0]):]
	}
	return sum, nil
}

// decimal converts digits that a pattern has already checked.
func decimal(s string) *big.Rat {
	r, _ := new(big.Rat).SetString(s)
	return r
}

// unit returns the length of a named unit, or 0. Months and years are left out
// because they have no one length.
func unit(name string) time.Duration {
	switch name {
	case "ns", "nanosecond", "nanoseconds":
		return time.Nanosecond
	case "us", "µs", "μs", "microsecond", "microseconds":
		return time.Microsecond
	case "ms", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour
	}
	return 0
}
