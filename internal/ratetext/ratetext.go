// Package ratetext is the grammar of a rate as people write it, for
// sluice.ParseRate and quota.Parse. It does its arithmetic in exact fractions.
package ratetext

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/calendar"
)

const (
	maxText = 100
	maxUnit = 50 // so that any rate, once printed, is within maxText
	number  = `\d+|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+`
)

var (
	shorthand  = regexp.MustCompile(`^(.*?) ?(?:[rq]p([smhd])|tp([mhd]))$`)
	rateForm   = regexp.MustCompile(`^(.*?) ?(?:/| (?:per|every|each|an?) )(.*)$`)
	countForm  = regexp.MustCompile(`^(` + number + `) ?([kmb]\b)? ?(\pL(?:\pL[\pL\d_ .-]*)?)?$`)
	periodTerm = regexp.MustCompile(`^ ?(` + number + `)? ?(\pL+)`)
	callsWord  = regexp.MustCompile(`^(k?)(?:r|reqs?|requests?|calls?|query|queries)$`)
	// In much of the world, 1.000 is a thousand.
	thousandsDot = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	// A capital M is a month to some, though not to one who writes PER as well.
	capitalM = regexp.MustCompile(`(?:/|[a-z] ) ?[\d.,]* ?M$`)
)

// A Rate is a count of some unit in a period.
type Rate struct {
	Count  *big.Rat
	Unit   string // in lower case; empty for none, and for any word for calls
	Period time.Duration
}

// Parse reads text such as "100/s", "90k tokens per minute" or "60 rpm".
func Parse(text string) (Rate, error) {
	if len(text) > maxText {
		return Rate{}, fmt.Errorf("the text is over %d bytes", maxText)
	}
	text = strings.Join(strings.Fields(text), " ")
	if capitalM.MatchString(text) {
		return Rate{}, errors.New(`"M" could be a minute or a month: write "min" or "month"`)
	}
	countText, periodText, err := split(strings.ToLower(text))
	if err != nil {
		return Rate{}, err
	}
	count, unit, err := Count(countText)
	if err != nil {
		return Rate{}, err
	}
	period, err := parsePeriod(periodText)
	return Rate{count, unit, period}, err
}

// split cuts lower-case text into its count, with any unit, and its period. It spells out
// shorthand: "30k tpm" gives "30k tokens" and "m".
func split(text string) (count, period string, err error) {
	if m := rateForm.FindStringSubmatch(text); m != nil {
		return m[1], m[2], nil
	}
	switch m := shorthand.FindStringSubmatch(text); {
	case m == nil:
		return "", "", errors.New(`want a count and a period, as in "100/s" or "60 per minute"`)
	case m[2] != "":
		count, period = m[1]+" calls", m[2]
	default:
		count, period = m[1]+" tokens", m[3]
	}
	if !countForm.MatchString(count) { // Count's error would quote words that nobody wrote
		return "", "", fmt.Errorf(`cannot read %q: want a number and a shorthand such as rps, rpm or tpm, `+
			`or the unit and period written out, as in "40k input tokens/min"`, text)
	}
	return count, period, nil
}

// Count reads a number and the unit after it, if any, from lower-case text such
// as "1,000" or "1.5k tokens".
func Count(text string) (count *big.Rat, unit string, err error) {
	m := countForm.FindStringSubmatch(text)
	if m == nil {
		return nil, "", fmt.Errorf("the count %q is not a number such as 1000, 1,000, 90k or 0.5", text)
	}
	digits, scale, unit := m[1], m[2], strings.TrimSpace(m[3])
	if thousandsDot.MatchString(digits) {
		return nil, "", twoReadings(digits)
	}
	if word := callsWord.FindStringSubmatch(unit); word != nil && (scale == "" || word[1] == "") {
		scale, unit = scale+word[1], "" // the k of "10kreq"
	}
	if len(unit) > maxUnit {
		return nil, "", fmt.Errorf("the unit %q is over %d bytes", unit, maxUnit)
	}
	factor := map[string]int64{"": 1, "k": 1e3, "m": 1e6, "b": 1e9}[scale]
	return new(big.Rat).Mul(decimal(digits), big.NewRat(factor, 1)), unit, nil
}

func twoReadings(digits string) error {
	short := strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
	if short == digits {
		short += "0"
	}
	return fmt.Errorf("%q could be %s or %s: write the one you mean", digits, short, strings.Replace(digits, ".", "", 1))
}

// Whole returns the rate as a whole count in a period. A fraction lengthens the
// period, so that 1.5 a second is 3 in 2 seconds. If that would take more than
// maxPeriods periods, or overflow, the count is cut to a whole number instead,
// and the period is scaled to match. That rounds the rate down, by under 1 ns a period.
func (r Rate) Whole(maxPeriods int64) (n int, per time.Duration, err error) {
	count, period := r.Count.Num(), big.NewInt(int64(r.Period))
	periods := r.Count.Denom()
	span := new(big.Int).Mul(period, periods)
	fits := func() bool { return count.Cmp(big.NewInt(math.MaxInt)) <= 0 }
	if !fits() || !span.IsInt64() || periods.Int64() > maxPeriods {
		if count = new(big.Int).Quo(count, periods); count.Sign() == 0 {
			count.SetInt64(1)
		}
		if _, rest := span.QuoRem(span.Mul(span, count), r.Count.Num(), new(big.Int)); rest.Sign() > 0 {
			span.Add(span, big.NewInt(1))
		}
	}
	switch {
	case !fits():
		return 0, 0, errors.New("the count has too many digits")
	case !span.IsInt64():
		return 0, 0, errors.New("the rate is under one in 292 years")
	}
	return int(count.Int64()), time.Duration(span.Int64()), nil
}

// parsePeriod adds up terms such as "1h" and "30 min".
func parsePeriod(text string) (time.Duration, error) {
	sum := new(big.Rat)
	for first := true; text != ""; first = false {
		m := periodTerm.FindStringSubmatch(text)
		if m == nil || m[1] == "" && !first {
			return 0, fmt.Errorf("cannot read %q as a period", strings.TrimSpace(text))
		}
		term := big.NewRat(int64(Length(m[2])), 1)
		switch digits := m[1]; {
		case term.Sign() == 0:
			return 0, fmt.Errorf("unknown unit %q, want ms, s, min, hour, day, week or month", m[2])
		case thousandsDot.MatchString(digits) && strings.HasSuffix(digits, "0"): // 1.234s is how Go prints a Duration
			return 0, twoReadings(digits)
		case digits != "":
			term.Mul(term, decimal(digits))
		}
		sum.Add(sum, term)
		text = text[len(m[0]):]
	}
	switch {
	case sum.Sign() == 0:
		return 0, errors.New("the period is missing or 0")
	case !sum.IsInt() || !sum.Num().IsInt64():
		return 0, errors.New("the period must be whole nanoseconds, and under 292 years")
	}
	return time.Duration(sum.Num().Int64()), nil
}

// decimal converts digits that a pattern has already checked.
func decimal(digits string) *big.Rat {
	r, _ := new(big.Rat).SetString(strings.ReplaceAll(digits, ",", ""))
	return r
}

// Length returns the length of a unit of time, or 0. A month is the mean month.
func Length(name string) time.Duration {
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
		return calendar.Day
	case "w", "week", "weeks":
		return calendar.Week
	case "mo", "month", "months":
		return calendar.Month
	}
	return 0
}
