package httplimit

import (
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

var (
	plainNumber = regexp.MustCompile(`^\d+(\.\d+)?$`)
	quotedText  = regexp.MustCompile(`"(\\.|[^"\\])*"`)
)

// ParseRetryAfter returns how long the server asked us to stay away, and whether
// it asked. Only a refusal asks: a response with status 403, 429 or 503.
//
// It believes the first of these that it can read:
//
//   - Retry-After, as seconds (a fraction is allowed) or an HTTP date.
//   - Retry-After-Ms.
//   - X-RateLimit-Reset-After or X-RateLimit-Reset, as seconds from now or a Unix
//     time, also spelled X-Rate-Limit- or RateLimit-. They count if the matching
//     Remaining header is 0, or if a 429 has none.
//   - The IETF draft's RateLimit: the longest wait among the exhausted policies.
//
// A date or Unix time is measured from the response's Date, so the two clocks
// need not agree, and one in the past gives 0. A wait too long for a Duration
// gives the longest Duration: cap the result before you sleep.
func ParseRetryAfter(resp *http.Response) (time.Duration, bool) {
	if resp == nil {
		return 0, false
	}
	switch resp.StatusCode {
	case http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable:
	default:
		return 0, false
	}
	get := func(name string) string { return strings.TrimSpace(resp.Header.Get(name)) }
	now, err := http.ParseTime(get("Date"))
	if err != nil {
		now = time.Now()
	}

	if d, ok := duration(get("Retry-After"), "s"); ok {
		return d, true
	}
	if t, err := http.ParseTime(get("Retry-After")); err == nil {
		return max(t.Sub(now), 0), true
	}
	if d, ok := duration(get("Retry-After-Ms"), "ms"); ok {
		return d, true
	}
	for _, prefix := range []string{"X-RateLimit-", "X-Rate-Limit-", "RateLimit-"} {
		left := get(prefix + "Remaining")
		if exhausted := isZero(left) || left == "" && resp.StatusCode == http.StatusTooManyRequests; !exhausted {
			continue
		}
		if d, ok := duration(get(prefix+"Reset-After"), "s"); ok {
			return d, true
		}
		if d, ok := untilReset(get(prefix+"Reset"), now); ok {
			return d, true
		}
	}
	return draftWait(strings.Join(resp.Header.Values("RateLimit"), ","))
}

// duration reads a plain decimal number of the given unit.
func duration(number, unit string) (time.Duration, bool) {
	if !plainNumber.MatchString(number) {
		return 0, false
	}
	d, err := time.ParseDuration(number + unit)
	if err != nil { // well formed, so it overflowed
		return arith.Never, true
	}
	return d, true
}

func isZero(number string) bool {
	d, ok := duration(number, "s")
	return ok && d == 0
}

// untilReset reads a Reset header, whose unit servers do not agree on. Its size
// tells: no quota lasts the 31 years that Unix time had reached by 2001.
func untilReset(number string, now time.Time) (time.Duration, bool) {
	const year2001 = 1e9 * time.Second
	for _, unit := range []string{"ms", "s"} {
		if d, ok := duration(number, unit); ok && d >= year2001 {
			return max(time.Unix(0, int64(d)).Sub(now), 0), true
		}
	}
	return duration(number, "s")
}

// draftWait reads the RateLimit header in the forms that its drafts have had:
// `"name";r=0;t=30`, `"name";a=0;w=30` and `limit=9, remaining=0, reset=30`.
func draftWait(header string) (longest time.Duration, found bool) {
	header = quotedText.ReplaceAllString(header, "")
	if !strings.Contains(header, ";") {
		header = strings.ReplaceAll(header, ",", ";")
	}
	for policy := range strings.SplitSeq(header, ",") {
		var left, wait string
		for param := range strings.SplitSeq(policy, ";") {
			switch name, value, _ := strings.Cut(strings.TrimSpace(param), "="); name {
			case "r", "a", "remaining":
				left = value
			case "t", "w", "reset":
				wait = value
			}
		}
		if d, ok := duration(wait, "s"); ok && isZero(left) {
			longest, found = max(longest, d), true
		}
	}
	return longest, found
}
