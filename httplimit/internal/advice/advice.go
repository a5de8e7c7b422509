// Package advice reads what an HTTP response says about its server's limits: how
// long to stay away, and how many calls are left.
package advice

import (
	"cmp"
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/keeper"
)

// statusOverloaded is what Anthropic's API sends in place of 503.
const statusOverloaded = 529

// Wait returns how long a response asks us to stay away, and whether it asks.
// httplimit.ParseRetryAfter gives the rules.
func Wait(status int, h http.Header) (time.Duration, bool) {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return retryAfter(h)
	case http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable, statusOverloaded:
	default:
		return 0, false
	}
	if d, ok := retryAfter(h); ok {
		return d, true
	}
	exhausted, uncounted := time.Duration(-1), time.Duration(-1)
	eachCount(h, func(c count) {
		switch c.left {
		case 0:
			exhausted = max(exhausted, c.reset)
		case unknown:
			uncounted = max(uncounted, c.reset)
		}
	})
	tooMany := status == http.StatusTooManyRequests
	switch {
	case exhausted >= 0:
		return exhausted, true
	case tooMany && uncounted >= 0:
		return uncounted, true
	case value(h, "X-Ratelimit-Resource") != "" && (tooMany || whole(value(h, "X-Ratelimit-Remaining")) == 0):
		return time.Minute, true // what GitHub wants when it names no time
	}
	return 0, false
}

// Refusal reports whether a response is a refusal, and the wait that it or a redirect names. That
// is 0 only if it names none.
func Refusal(status int, h http.Header) (wait time.Duration, refused bool) {
	wait, asked := Wait(status, h)
	if asked {
		return max(wait, 1), status >= http.StatusBadRequest
	}
	return 0, status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable || status == statusOverloaded
}

func retryAfter(h http.Header) (time.Duration, bool) {
	if d, ok := duration(value(h, "Retry-After"), time.Second); ok {
		return d, true
	}
	if d, ok := untilDate(h, value(h, "Retry-After")); ok {
		return d, true
	}
	for _, name := range []string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After"} {
		if d, ok := duration(value(h, name), time.Millisecond); ok {
			return d, true
		}
	}
	return 0, false
}

// Scarcest returns, of the counts in a response that can be believed, the one with the fewest calls
// left. A count of tokens says nothing of calls until it is 0, and one from a cache is out of date.
func Scarcest(h http.Header) (scarcest keeper.Hint, found bool) {
	eachCount(h, func(c count) {
		hint := keeper.Hint{Remaining: c.left, Size: c.size, Reset: c.reset}
		if !hint.Believable() || c.left == unknown || c.tokens && c.left > 0 {
			return
		}
		if !found || cmp.Or(cmp.Compare(c.left, scarcest.Remaining), cmp.Compare(scarcest.Reset, c.reset)) < 0 {
			scarcest, found = hint, true
		}
	})
	return scarcest, found && h["Age"] == nil
}

// A count is one of the server's limits, as it stands.
type count struct {
	left   int // or unknown
	size   int // or 0
	reset  time.Duration
	tokens bool
}

const unknown = -1

// eachCount visits the counts that have a reset. Vendors agree on no names, but
// all pair a header that has "limit" and "Reset" in its name with one that has
// "Remaining" in the same place:
//
//	X-Ratelimit-Reset, X-Ratelimit-Reset-After  X-Ratelimit-Remaining
//	X-Ratelimit-Reset-Tokens                    X-Ratelimit-Remaining-Tokens
//	Anthropic-Ratelimit-Requests-Reset          Anthropic-Ratelimit-Requests-Remaining
func eachCount(h http.Header, visit func(count)) {
	for name, lines := range h {
		if name == "Ratelimit" {
			eachDraftCount(strings.Join(lines, ","), visit)
		}
		if len(name) < len("Ratelimit-Reset") || len(lines) == 0 {
			continue
		}
		before, after, ok := strings.Cut(name, "-Reset")
		if !ok || !strings.Contains(before, "limit") && !strings.Contains(before, "Limit") {
			continue
		}
		if strings.Contains(before, "Beta-") { // Atlassian's, for a limit that is not enforced yet
			continue
		}
		// Reset-After is the more exact of the two.
		if _, better := duration(value(h, name+"-After"), time.Second); better {
			continue
		}
		text := strings.TrimSpace(lines[0])
		reset, ok := untilReset(h, text)
		if after == "-Ms" {
			reset, ok = duration(text, time.Millisecond)
		}
		if after == "-After" || after == "-Ms" {
			after = ""
		}
		if ok {
			left, size := whole(value(h, before+"-Remaining"+after)), whole(value(h, before+"-Limit"+after))
			visit(count{left, max(size, 0), reset, strings.Contains(name, "Token")})
		}
	}
}

var quotedText = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// eachDraftCount reads the IETF's RateLimit header, in the forms that its drafts
// have had: `limit=9, remaining=0, reset=30`, `"name";r=0;t=30`, and
// `"name";a=0;w=30;c=2`, where c is what one call costs.
func eachDraftCount(header string, visit func(count)) {
	header = quotedText.ReplaceAllString(header, "")
	if !strings.Contains(header, ";") {
		header = strings.ReplaceAll(header, ",", ";")
	}
	for policy := range strings.SplitSeq(header, ",") {
		left, size, cost, wait := unknown, 0, 1, ""
		for param := range strings.SplitSeq(policy, ";") {
			switch name, text, _ := strings.Cut(strings.TrimSpace(param), "="); name {
			case "r", "a", "remaining":
				left = whole(text)
			case "t", "w", "reset":
				wait = text
			case "limit":
				size = max(whole(text), 0)
			case "c":
				cost = max(whole(text), 1)
			}
		}
		if reset, ok := duration(wait, time.Second); ok && left != unknown {
			visit(count{left: left / cost, size: size, reset: reset})
		}
	}
}

// value is Header.Get for a name that is already canonical.
func value(h http.Header, name string) string {
	if lines := h[name]; len(lines) > 0 {
		return strings.TrimSpace(lines[0])
	}
	return ""
}

// whole reads a count, which may be written 598.0, or returns unknown.
func whole(text string) int {
	n, ok := number(text)
	if !ok {
		return unknown
	}
	return int(min(n, math.MaxInt32))
}
