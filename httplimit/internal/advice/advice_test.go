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
	want    []string
}{
	"GitHub":  {"RL-remaining: 4999|RL-reset: 946688400|RL-resource: core", []string{"4999 for 1h0m0s"}},
	"Discord": {"RL-remaining: 4|RL-reset: 946684865.5|RL-reset-after: 64.57", []string{"4 for 1m4.57s"}},
	"OpenAI":  {"RL-remaining-requests: 59|RL-reset-requests: 20ms|RL-remaining-tokens: 7|RL-reset-tokens: 6m0s", []string{"59 for 20ms"}},
	"OpenAI, out of tokens": {
		"RL-remaining-requests: 59|RL-reset-requests: 1s|RL-remaining-tokens: 0|RL-reset-tokens: 6m0s", []string{"59 for 1s", "0 for 6m0s"},
	},
	"Anthropic": {
		"anthropic-ratelimit-requests-remaining: 9|anthropic-ratelimit-requests-reset: 2000-01-01T00:00:05Z|" +
			"anthropic-ratelimit-input-tokens-remaining: 2|anthropic-ratelimit-input-tokens-reset: 2000-01-01T00:00:50Z", []string{"9 for 5s"},
	},
	"Reddit":    {"RL-remaining: 598.0|RL-reset: 300", []string{"598 for 5m0s"}},
	"Mastodon":  {"RL-remaining: 3|RL-reset: 2000-01-01T00:05:00.250000Z", []string{"3 for 5m0.25s"}},
	"Atlassian": {"RL-remaining: 3|RL-reset: 2000-01-01T01:02+01:00", []string{"3 for 2m0s"}},
	"X": {
		"x-rate-limit-remaining: 9|x-rate-limit-reset: 946685700|x-user-limit-24hour-remaining: 2|x-user-limit-24hour-reset: 946771200",
		[]string{"9 for 15m0s", "2 for 24h0m0s"},
	},
	"Shopify":            {"X-Shopify-Shop-Api-Call-Limit: 32/40", []string{"8 for 1s"}},
	"draft":              {`RateLimit: "min";r=50;t=30, "day";r=7;t=900`, []string{"50 for 30s", "7 for 15m0s"}},
	"draft, with a cost": {`RateLimit: "min";a=50;w=30;c=4`, []string{"12 for 30s"}},
	"the server's clock": {"Date: Sun, 13 Sep 2020 12:26:40 GMT|RL-remaining: 1|RL-reset: 1600000030", []string{"1 for 30s"}},
	"already reset":      {"RL-remaining: 0|RL-reset: 946684000", nil},
	"no reset":           {"RL-remaining: 0", nil},
	"no count":           {"RL-reset: 60", nil},
	"unlimited":          {"RL-remaining: -1|RL-reset: 60", nil},
}

func TestRemainingReadsEachVendor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, v := range vendors {
			var got []string
			advice.Remaining(header(v.headers), func(calls int, reset time.Duration) {
				got = append(got, fmt.Sprint(calls, " for ", reset))
			})
			assert.ElementsMatch(t, v.want, got, name)
		}
	})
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
		advice.Remaining(h, func(calls int, reset time.Duration) {
			assert.GreaterOrEqual(t, calls, 0)
			assert.Positive(t, reset)
		})
	})
}
