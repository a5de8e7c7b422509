package httplimit_test

import (
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/httplimit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// header builds a header from lines such as "Retry-After: 7".
func header(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
	return h
}

const notAsked = -1

var retryAfterCases = []struct {
	name    string
	status  int
	headers string
	want    time.Duration
}{
	{"seconds", 429, "Retry-After: 7", 7 * time.Second},
	{"unavailable", 503, "Retry-After:  7 ", 7 * time.Second},
	{"fraction", 429, "Retry-After: 2.5", 2500 * time.Millisecond},
	{"zero", 429, "Retry-After: 0", 0},
	{"overflow", 429, "Retry-After: 9223372037", math.MaxInt64},
	{"negative", 429, "Retry-After: -1", notAsked},
	{"not a number", 429, "Retry-After: NaN", notAsked},
	{"a Go duration", 429, "Retry-After: 5m", notAsked},
	{"no header", 429, "", notAsked},
	{"success", 202, "Retry-After: 7", notAsked},
	{"date by our clock", 429, "Retry-After: Sat, 01 Jan 2000 00:01:00 GMT", time.Minute},
	{"date by the server's clock", 429, "Date: Sun, 02 Jan 2000 00:00:00 GMT|Retry-After: Sun, 02 Jan 2000 00:00:09 GMT", 9 * time.Second},
	{"date in UTC", 429, "Retry-After: Sat, 01 Jan 2000 00:01:00 UTC", time.Minute},
	{"date with an offset", 429, "X-RateLimit-Reset: Sat, 01 Jan 2000 01:01:00 +0100", time.Minute},
	{"past date", 429, "Retry-After: Fri, 31 Dec 1999 00:00:00 GMT", 0},
	{"far date", 429, "Retry-After: Fri, 31 Dec 9999 00:00:00 GMT", math.MaxInt64},
	{"milliseconds", 429, "Retry-After-Ms: 250", 250 * time.Millisecond},
	{"Retry-After wins", 429, "Retry-After: 3|Retry-After-Ms: 1|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 60", 3 * time.Second},
	{"unreadable Retry-After", 429, "Retry-After: soon|X-RateLimit-Reset: 60", time.Minute},
	{"Unix time", 403, "Date: Sun, 13 Sep 2020 12:26:40 GMT|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1600000030", 30 * time.Second},
	{"Unix milliseconds", 429, "Date: Sun, 13 Sep 2020 12:26:40 GMT|X-Rate-Limit-Reset: 1600000030500", 30500 * time.Millisecond},
	{"forbidden with quota left", 403, "X-RateLimit-Remaining: 9|X-RateLimit-Reset: 60", notAsked},
	{"forbidden with no count", 403, "X-RateLimit-Reset: 60", notAsked},
	{"Reset-After", 429, "X-RateLimit-Remaining: 0|X-RateLimit-Reset-After: 1.25|X-RateLimit-Reset: 60", 1250 * time.Millisecond},
	{"draft, separate headers", 429, "RateLimit-Remaining: 0|RateLimit-Reset: 5", 5 * time.Second},
	{"draft, dictionary", 429, "RateLimit: limit=9, remaining=0, reset=5", 5 * time.Second},
	{"draft, policies", 429, `RateLimit: "min";r=0;t=30, "day";r=5;t=900|RateLimit: "s";r=0;t=1`, 30 * time.Second},
	{"draft, renamed", 429, `RateLimit: "min"; a=0; w=30`, 30 * time.Second},
	{"draft, too little for one call", 429, `RateLimit: "min";a=3;w=30;c=4`, 30 * time.Second},
	{"redirect", 302, "Retry-After: 7", 7 * time.Second},
	{"redirect with only a count", 307, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 60", notAsked},
	{"overloaded", 529, "Retry-After: 7", 7 * time.Second},
	{"AWS", 503, "x-amz-retry-after: 1500", 1500 * time.Millisecond},
	{"Unix time by a clock in 2000", 429, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 946684830", 30 * time.Second},
	{"Unix milliseconds in 2000", 429, "X-RateLimit-Reset: 946684800250", 250 * time.Millisecond},
	{"Unix time that has passed", 429, "X-RateLimit-Reset: 946684000", 0},
	{"a month of seconds", 429, "X-RateLimit-Reset: 2592000", 30 * 24 * time.Hour},
	{"Reset-Ms", 429, "X-RateLimit-Reset-Ms: 5000", 5 * time.Second},
	{"another kind of reset", 429, "X-Password-Reset: 60", notAsked},
	{"GitHub, no time", 429, "x-ratelimit-resource: core|x-ratelimit-remaining: 9|x-ratelimit-reset: 946688400", time.Minute},
	{"GitHub, no reset", 403, "x-ratelimit-resource: core|x-ratelimit-remaining: 0", time.Minute},
	{"GitHub, no permission", 403, "x-ratelimit-resource: core|x-ratelimit-remaining: 9|x-ratelimit-reset: 946688400", notAsked},
	{"OpenAI, out of tokens", 429, "x-ratelimit-remaining-requests: 5|x-ratelimit-reset-requests: 1h|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 6m0s", 6 * time.Minute},
	{"Anthropic", 429, "anthropic-ratelimit-output-tokens-remaining: 0|anthropic-ratelimit-output-tokens-reset: 2000-01-01T00:00:12Z", 12 * time.Second},
	{"X, out for the day", 429, "x-rate-limit-remaining: 0|x-rate-limit-reset: 946684860|x-app-limit-24hour-remaining: 0|x-app-limit-24hour-reset: 946688400", time.Hour},
	{"draft, a name like parameters", 429, `RateLimit: "x;r=0;t=99,";r=1;t=30`, notAsked},
}

func TestParseRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range retryAfterCases {
			d, ok := httplimit.ParseRetryAfter(&http.Response{StatusCode: c.status, Header: header(strings.Split(c.headers, "|")...)})
			assert.Equal(t, c.want != notAsked, ok, c.name)
			assert.Equal(t, max(c.want, 0), d, c.name)
		}
	})
	_, ok := httplimit.ParseRetryAfter(nil)
	assert.False(t, ok)
}
