package quota

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/ratetext"
)

const (
	maxText = 4096
	// A window admits its whole count at once, so "0.333/s" must not become 333 in
	// 1,000 seconds. A fraction may lengthen the period only this many times.
	maxPeriods = 10
)

var (
	// A comma between two digits belongs to a number; any other ends a limit.
	piece = regexp.MustCompile(`(?:\d(?:,\d)+|[^,;\r\n])+`)
	// The exception is a burst with another rate after it: "2/s burst 40,100/min".
	burstThenRate = regexp.MustCompile(`(?i)(\bburst[\s:=]*\d+),(\d[^,;\r\n]*(?:/|per))`)

	startsWithLetter = regexp.MustCompile(`^[A-Za-z]`)
	burstOption      = regexp.MustCompile(`(?i)\bburst(?: of)?[\s:=]*(\S*)`)
	algorithmOption  = regexp.MustCompile(`(?i)\b(?:token[-_ ]?bucket|(?:fixed|sliding)[-_ ]?window|sliding[-_ ]?log)\b`)
)

// Parse reads a list of limits, separated by commas, semicolons or line ends:
//
//	10/s, 300/min, 90k tokens/min
//	2/s burst 40
//	10,000/day fixed-window
//	2,000/day America/Los_Angeles, 50k/month UTC
//
// Each is a rate as [sluice.ParseRate] reads it, with a unit after the count. No
// unit, r, req, request(s) and call(s) mean [Calls]; "500 rpm" and "30k tpm" are
// calls and tokens a minute. Units are put in lower case.
//
// A limit is a sliding window, or with a burst a token bucket, unless it names
// another [sluice.Algorithm]. But one by the month, or with a time zone after its period,
// is a fixed window that follows the calendar: see [sluice.Limit]. A month with no zone
// is UTC's.
//
// Errors wrap [sluice.ErrInvalid], and quote the limit that could not be read.
// Text over 4,096 bytes is refused.
func Parse(s string) (Limits, error) {
	if len(s) > maxText {
		return nil, check.Invalid("Limits", fmt.Sprintf("the text is over %d bytes", maxText))
	}
	limits := Limits{}
	for _, text := range split(strings.TrimPrefix(s, "\ufeff")) {
		unit, limit, err := parseLimit(text)
		if err != nil {
			return nil, check.Invalid(fmt.Sprintf("limit %.100q", text), err.Error())
		}
		if err := limit.Validate(); err != nil {
			return nil, fmt.Errorf("limit %.100q: %w", text, err)
		}
		limits[unit] = append(limits[unit], limit)
	}
	if len(limits) == 0 {
		return nil, check.Invalid("Limits", `none given, want text such as "10/s, 90k tokens/min"`)
	}
	return limits, nil
}

// MustParse is like [Parse], but panics on an error. It is for text in a program.
func MustParse(s string) Limits {
	limits, err := Parse(s)
	if err != nil {
		panic(err)
	}
	return limits
}

// split returns the text of each limit. Options set off by a comma, as in
// "2/s, burst 40", stay with their rate.
func split(s string) []string {
	var texts []string
	for _, text := range piece.FindAllString(burstThenRate.ReplaceAllString(s, "$1, $2"), -1) {
		text = strings.Join(strings.Fields(text), " ")
		switch {
		case text == "":
		case len(texts) > 0 && onlyOptions(text):
			texts[len(texts)-1] += " " + text
		default:
			texts = append(texts, text)
		}
	}
	return texts
}

// onlyOptions reports whether text is nothing but a burst, an algorithm or a zone.
func onlyOptions(text string) bool {
	rest := withoutOptions(text)
	if rest == "" {
		return true
	}
	if !startsWithLetter.MatchString(rest) {
		return false
	}
	_, err := calendar.ParseZone(rest)
	return err == nil
}

func withoutOptions(text string) string {
	return strings.TrimSpace(burstOption.ReplaceAllString(algorithmOption.ReplaceAllString(text, ""), ""))
}

func parseLimit(text string) (unit string, limit sluice.Limit, err error) {
	rate, zone, err := parseRateAndZone(withoutOptions(text))
	if err != nil {
		return "", limit, err
	}
	limit.Zone = zone
	limit.Rate.N, limit.Rate.Per, err = rate.Whole(maxPeriods)
	if err != nil {
		return "", limit, err
	}
	if err := parseOptions(text, &limit); err != nil {
		return "", limit, err
	}
	if rate.Unit == "" {
		return Calls, limit, nil
	}
	if again, err := ratetext.Parse(withoutOptions("1 " + rate.Unit + "/s")); err != nil || again.Unit != rate.Unit {
		return "", limit, fmt.Errorf("the unit %q holds a word that means something else in a limit", rate.Unit)
	}
	return rate.Unit, limit, nil
}

// parseRateAndZone reads a rate, and the zone after it if there is one.
func parseRateAndZone(text string) (ratetext.Rate, string, error) {
	rate, notARate := ratetext.Parse(text)
	if notARate == nil {
		return rate, "", nil
	}
	// Both may hold spaces and slashes, so try each space as the one between them.
	for i, c := range text {
		if c != ' ' || !startsWithLetter.MatchString(text[i+1:]) {
			continue
		}
		rate, err := ratetext.Parse(text[:i])
		if err != nil {
			continue
		}
		// After "5/s", a word that is no zone was hardly meant as one.
		if zone, err := calendar.ParseZone(text[i+1:]); err == nil || calendar.HasPeriod(rate.Period) {
			return rate, zone, err
		}
		break
	}
	return ratetext.Rate{}, "", notARate
}

// parseOptions sets the burst and the algorithm of a limit that has its rate and zone.
func parseOptions(text string, l *sluice.Limit) (err error) {
	bursts, algorithms := burstOption.FindAllStringSubmatch(text, -1), algorithmOption.FindAllString(text, -1)
	if len(bursts) > 1 || len(algorithms) > 1 {
		return errors.New("it has two bursts or two algorithms")
	}
	if bursts != nil {
		l.Burst, err = parseBurst(bursts[0][1])
		if err != nil {
			return err
		}
	}
	l.Algorithm = limit.ImpliedAlgorithm(*l)
	if algorithms != nil {
		if err := l.Algorithm.UnmarshalText([]byte(algorithms[0])); err != nil {
			return err
		}
	}
	if (l.Algorithm == sluice.TokenBucket) != (bursts != nil) {
		return errors.New(`a token bucket needs a burst, as in "2/s burst 40", and a window takes none`)
	}
	return nil
}

func parseBurst(text string) (int, error) {
	count, unit, err := ratetext.Count(strings.ToLower(text))
	if err != nil {
		return 0, fmt.Errorf("burst: %w", err)
	}
	n, _, err := ratetext.Rate{Count: count, Period: 1}.Whole(1)
	if err != nil || n < 1 || unit != "" || !count.IsInt() {
		return 0, fmt.Errorf("the burst is %q, want a whole number from 1 up", text)
	}
	return n, nil
}
