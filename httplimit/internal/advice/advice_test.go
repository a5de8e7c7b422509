package advice_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/httplimit/internal/advice"
)

// header reads lines that are joined by "|". RL stands for X-RateLimit.
func header(lines string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(strings.ReplaceAll(lines, "RL-", "X-RateLimit-"), "|") {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

// A bubble's clock stands at 946684800, the start of the year 2000.
var vendors = map[string]struct {
	headers string
	want    string // left/size, and the reset
}{
	"GitHub":  {"RL-limit: 5000|RL-remaining: 4999|RL-reset: 946688400|RL-resource: core", "4999/5000 for 1h0m0s"},
	"Discord": {"RL-remaining: 4|RL-reset: 946684865.5|RL-reset-after: 64.57", "4/0 for 1m4.57s"},
	"OpenAI":  {"RL-limit-requests: 60|RL-remaining-requests: 50|RL-reset-requests: 10s|RL-remaining-tokens: 7|RL-reset-tokens: 6m0s", "50/60 for 10s"},
	"OpenAI, out of tokens": {
		"RL-remaining-requests: 59|RL-reset-requests: 9s|RL-remaining-tokens: 0|RL-reset-tokens: 6m0s", "0/0 for 6m0s",
	},
	"Anthropic": {
		"anthropic-ratelimit-requests-limit: 50|anthropic-ratelimit-requests-remaining: 9|anthropic-ratelimit-requests-reset: 2000-01-01T00:00:05Z|" +
			"anthropic-ratelimit-input-tokens-remaining: 2|anthropic-ratelimit-input-tokens-reset: 2000-01-01T00:00:50Z", "9/50 for 5s",
	},
	"Reddit":    {"RL-remaining: 598.0|RL-reset: 300", "598/0 for 5m0s"},
	"Mastodon":  {"RL-remaining: 3|RL-reset: 2000-01-01T00:05:00.250000Z", "3/0 for 5m0.25s"},
	"Atlassian": {"RL-remaining: 3|RL-reset: 2000-01-01T01:02+01:00", "3/0 for 2m0s"},
	"X": {
		"x-rate-limit-remaining: 9|x-rate-limit-reset: 946685700|x-user-limit-24hour-remaining: 2|x-user-limit-24hour-reset: 946771200",
		"2/0 for 24h0m0s",
	},
	"draft":              {`RateLimit: "min";r=50;t=30, "day";r=7;t=900`, "7/0 for 15m0s"},
	"draft, both spent":  {`RateLimit: "min";r=0;t=30, "day";r=0;t=900`, "0/0 for 15m0s"},
	"draft, with a cost": {`RateLimit: "min";a=50;w=30;c=4`, "12/0 for 30s"},
	"an early draft":     {`RateLimit: limit=9, remaining=0, reset=30`, "0/9 for 30s"},
	"the server's clock": {"Date: Sun, 13 Sep 2020 12:26:40 GMT|RL-remaining: 1|RL-reset: 1600000030", "1/0 for 30s"},
	"within two seconds": {"RL-remaining: 0|RL-reset: 2", ""},
	"from a cache":       {"Age: 7200|RL-remaining: 0|RL-reset: 3600", ""},
	"advisory":           {"X-Beta-RateLimit-Remaining: 0|X-Beta-RateLimit-Reset: 60", ""},
	"already reset":      {"RL-remaining: 0|RL-reset: 946684000", ""},
	"no reset":           {"RL-remaining: 0", ""},
	"no count":           {"RL-reset: 60", ""},
	"unlimited":          {"RL-remaining: -1|RL-reset: 60", ""},
}

func TestScarcestReadsEachVendor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, v := range vendors {
			got := ""
			if hint, ok := advice.Scarcest(header(v.headers)); ok {
				got = fmt.Sprintf("%d/%d for %v", hint.Remaining, hint.Size, hint.Reset)
			}
			assert.Equal(t, v.want, got, name)
		}
	})
}

func TestAzuresRetryAfterIsRead(t *testing.T) {
	wait, refused := advice.Refusal(http.StatusTooManyRequests, header("x-ms-retry-after-ms: 250"))
	assert.True(t, refused)
	assert.Equal(t, 250*time.Millisecond, wait)
}

func FuzzAdvice(f *testing.F) {
	f.Add("Retry-After: 2.5|Retry-After-Ms: 1")
	for _, v := range vendors {
		f.Add(v.headers)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		h := header(lines)
		d, asked := advice.Wait(http.StatusTooManyRequests, h)
		assert.True(t, d == 0 || asked && d > 0, "got %v, %v", d, asked)
		if hint, ok := advice.Scarcest(h); ok {
			assert.GreaterOrEqual(t, min(hint.Remaining, hint.Size), 0)
			assert.Positive(t, hint.Reset)
		}
	})
}
