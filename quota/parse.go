package quota

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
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

	burstOption     = regexp.MustCompile(`(?i)\bburst(?: of)?[\s:=]*(\S*)`)
	algorithmOption = regexp.MustCompile(`(?i)\b(?:token[-_ ]?bucket|(?:fixed|sliding)[-_ ]?window|sliding[-_ ]?log)\b`)
)

// Parse reads a list of limits, separated by commas, semicolons or line ends:
//
//	10/s, 300/min, 90k tokens/min
//	2/s burst 40
//	10,000/day fixed-window
//
// Each is a rate as [sluice.ParseRate] reads it, with a unit after the count. No
// unit, r, req, request(s) and call(s) mean [Calls]; "500 rpm" and "30k tpm" are
// calls and tokens a minute. Units are put in lower case.
//
// A limit is a sliding window, or with a burst a token bucket, unless it names
// another [sluice.Algorithm].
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
		case len(texts) > 0 && withoutOptions(text) == "":
			texts[len(texts)-1] += " " + text
		default:
			texts = append(texts, text)
		}
	}
	return texts
}

func withoutOptions(text string) string {
	return strings.TrimSpace(burstOption.ReplaceAllString(algorithmOption.ReplaceAllString(text, ""), ""))
}

func parseLimit(text string) (unit string, limit sluice.Limit, err error) {
	rate, err := ratetext.Parse(withoutOptions(text))
	if err != nil {
		return "", limit, err
	}
	if limit.Rate.N, limit.Rate.Per, err = rate.Whole(maxPeriods); err != nil {
		return "", limit, err
	}
	bursts, algorithms := burstOption.FindAllStringSubmatch(text, -1), algorithmOption.FindAllString(text, -1)
	if len(bursts) > 1 || len(algorithms) > 1 {
		return "", limit, errors.New("it has two bursts or two algorithms")
	}
	limit.Algorithm = sluice.SlidingWindow
	if bursts != nil {
		limit.Algorithm = sluice.TokenBucket
		if limit.Burst, err = parseBurst(bursts[0][1]); err != nil {
			return "", limit, err
		}
	}
	if algorithms != nil {
		if err := limit.Algorithm.UnmarshalText([]byte(algorithms[0])); err != nil {
			return "", limit, err
		}
	}
	if (limit.Algorithm == sluice.TokenBucket) != (bursts != nil) {
		return "", limit, errors.New(`a token bucket needs a burst, as in "2/s burst 40", and a window takes none`)
	}
	if rate.Unit == "" {
		return Calls, limit, nil
	}
	if again, err := ratetext.Parse(withoutOptions("1 " + rate.Unit + "/s")); err != nil || again.Unit != rate.Unit {
		return "", limit, fmt.Errorf("the unit %q holds a word that means something else in a limit", rate.Unit)
	}
	return rate.Unit, limit, nil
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

// String returns the limits as [Parse] reads them: those on [Calls] first, and
// then the other units by name.
func (ls Limits) String() string {
	var texts []string
	add := func(unit, label string) {
		for _, l := range ls[unit] {
			text := strings.Replace(l.Rate.String(), "/", label+"/", 1)
			if l.Algorithm != sluice.SlidingWindow && (l.Algorithm != sluice.TokenBucket || l.Burst == 0) {
				text += " " + l.Algorithm.String()
			}
			if l.Burst != 0 {
				text += fmt.Sprint(" burst ", l.Burst)
			}
			texts = append(texts, text)
		}
	}
	add(Calls, "")
	for _, unit := range slices.Sorted(maps.Keys(ls)) {
		if unit != Calls {
			add(unit, " "+unit)
		}
	}
	return strings.Join(texts, ", ")
}

// MarshalText returns the limits' String, which is empty if there are none. It
// fails if [Parse] would not read the same limits back, as for a unit with a
// capital letter.
func (ls Limits) MarshalText() ([]byte, error) {
	text := []byte(ls.String())
	var again Limits
	if err := again.UnmarshalText(text); err != nil {
		return nil, err
	}
	for unit, limits := range ls {
		if !slices.Equal(limits, again[unit]) {
			return nil, check.Invalid("Limits", fmt.Sprintf("the unit %q would be read back as another", unit))
		}
	}
	return text, nil
}

// UnmarshalText replaces the limits with those that [Parse] reads, or with none
// if there is no text.
func (ls *Limits) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*ls = nil
		return nil
	}
	parsed, err := Parse(string(text))
	if err == nil {
		*ls = parsed
	}
	return err
}
