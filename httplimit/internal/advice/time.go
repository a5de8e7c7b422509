package advice

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// number reads digits, with or without a fraction. One too large gives +Inf.
func number(text string) (n float64, ok bool) {
	exact := len(text) < 16 // then so is n, which spares nearly every response ParseFloat
	for _, c := range []byte(text) {
		switch {
		case c == '.':
			exact = false
		case c < '0' || c > '9':
			return 0, false
		}
		n = 10*n + float64(c-'0')
	}
	if exact {
		return n, text != ""
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || math.IsInf(n, 1)
}

// duration reads a number of the given unit.
func duration(text string, unit time.Duration) (time.Duration, bool) {
	n, ok := number(text)
	n *= float64(unit)
	if n >= float64(arith.Never) {
		return arith.Never, ok
	}
	return time.Duration(math.Round(n)), ok
}

// untilReset reads a Reset header, whose form servers do not agree on: seconds
// from now, a Unix time in seconds or milliseconds, a Go duration, or a date.
func untilReset(h http.Header, text string) (time.Duration, bool) {
	// No quota lasts ten years, and no clock stands before 1980.
	const tenYears = 10 * 365 * 24 * 60 * 60
	n, ok := number(text)
	switch {
	case !ok:
		if d, err := time.ParseDuration(text); err == nil {
			return max(d, 0), true
		}
		return untilDate(h, text)
	case n < tenYears:
		return time.Duration(math.Round(n * float64(time.Second))), true
	case n < 1000*tenYears:
		n *= 1000
	}
	return until(h, time.UnixMilli(int64(math.Round(min(n, 1<<53))))), true
}

// untilDate reads a time in ISO 8601, where seconds are optional, or an HTTP date. That
// should end in GMT, but servers that format it with time.RFC1123 write UTC.
func untilDate(h http.Header, text string) (time.Duration, bool) {
	if text == "" {
		return 0, false
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "Mon, 02 Jan 2006 15:04:05 UTC", time.RFC1123Z} {
		if t, err := time.Parse(layout, text); err == nil {
			return until(h, t), true
		}
	}
	if t, err := http.ParseTime(text); err == nil {
		return until(h, t), true
	}
	return 0, false
}

// until measures from the response's Date, so that the two clocks need not agree.
func until(h http.Header, t time.Time) time.Duration {
	if text := value(h, "Date"); text != "" {
		if now, err := parseDate(text); err == nil {
			return max(t.Sub(now), 0)
		}
	}
	return max(time.Until(t), 0)
}
