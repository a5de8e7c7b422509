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

func FuzzParseRetryAfter(f *testing.F) {
	for _, c := range retryAfterCases {
		f.Add(c.headers)
	}
	f.Fuzz(func(t *testing.T, headers string) {
		d, ok := httplimit.ParseRetryAfter(&http.Response{StatusCode: 429, Header: header(strings.Split(headers, "|")...)})
		assert.True(t, d == 0 || ok && d > 0, "got %v, %v", d, ok)
	})
}
