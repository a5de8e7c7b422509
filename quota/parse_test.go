package quota_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/quota"
)

// spellings maps limits as people write them to the way that they print.
var spellings = map[string]string{
	"10/s, 300/min, 90k tokens/min":                    "10/s, 300/min, 90000 tokens/min",
	"90,000 Tokens per minute,10 requests/s":           "10/s, 90000 tokens/min",
	"10/s,10,000/day,1,000,000/week":                   "10/s, 10000/day, 1000000/7day",
	"\ufeff10 r/s\r\n 5 call/m ;\r\n":                  "10/s, 5/min",
	"500 RPM, 30K TPM, 1.5M tpd":                       "500/min, 30000 tokens/min, 1500000 tokens/day",
	"8k output_tokens/min, 40k input tokens/min":       "40000 input tokens/min, 8000 output_tokens/min",
	"10 MB/s, 5 messages a second":                     "10 mb/s, 5 messages/s",
	"2/s burst 40":                                     "2/s burst 40",
	"2/s, Burst=1,000, 5/min":                          "2/s burst 1000, 5/min",
	"2/s burst 40,100/min":                             "2/s burst 40, 100/min",
	"4k tokens/s token bucket burst 240k":              "4000 tokens/s burst 240000",
	"10,000/day fixed-window":                          "10000/day fixed-window",
	"3/s, Sliding_Log, 9/h sliding window":             "3/s sliding-log, 9/h",
	"50k/month":                                        "50000/month",
	"1M tokens per month fixed-window":                 "1000000 tokens/month",
	"9/month sliding-window, 9/mo burst 3, 9/3 months": "9/month sliding-window, 9/month burst 3, 9/3month",
	"2,000/day America/Los_Angeles, 50k/month UTC":     "2000/day America/Los_Angeles, 50000/month UTC",
	"200 rpd america/los angeles":                      "200/day America/Los_Angeles",
	"5 pages a week, Europe/Berlin, fixed-window; 1/s": "1/s, 5 pages/7day Europe/Berlin",
	"1/24h fixed-window Etc/GMT+5":                     "1/day Etc/GMT+5",
	"0/s":                                              "0/s",
	"1.5/s, 0.125/s":                                   "3/2s, 1/8s",
	"0.333/s":                                          "1/3003003004ns",
}

func TestParseReadsEachSpellingAndPrintsIt(t *testing.T) {
	for text, want := range spellings {
		limits, err := quota.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, limits.String(), text)
	}
	assert.Equal(t, quota.Limits{
		quota.Calls: {
			{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(2), Burst: 40},
			{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 10_000, Per: 24 * time.Hour}},
		},
		"tokens": {{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(90_000)}},
	}, quota.MustParse("2/s burst 40, 90k tokens/min, 10,000/day fixed-window"))
	assert.Equal(t, []sluice.Limit{
		{Algorithm: sluice.FixedWindow, Rate: sluice.PerMonth(50_000)},
		{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 2000, Per: 24 * time.Hour}, Zone: "America/Los_Angeles"},
	}, quota.MustParse("50k/month, 2,000/day America/Los_Angeles")[quota.Calls])
}

func TestParseNamesThePieceThatItCannotRead(t *testing.T) {
	for bad, cause := range map[string]string{
		"300":                          "want a count and a period",
		"300/fortnight":                `unknown unit "fortnight"`,
		"1,5/s":                        `count "1,5"`,
		"90.000 tokens/min":            "could be 90 or 90000",
		"100/1M fixed-window":          "a minute or a month",
		"5/s 9/min":                    `"9/min"`,
		"40k itpm":                     `cannot read "40k itpm"`,
		"5/day America/Los_Angles":     `"America/Los_Angles" is not among this machine's time zones`,
		"5/day Pacific Time":           `"Pacific Time" is not among`,
		"5/month local":                "differs from one machine to the next",
		"5/h UTC":                      "only a fixed window by the day, week or month",
		"5/day UTC burst 2":            "only a fixed window",
		"5/day UTC sliding-log":        "only a fixed window",
		"5/2 months fixed-window":      "one month only",
		"5/s leaky":                    `"leaky"`,
		"5/s burst":                    `burst: the count ""`,
		"5/s burst 0":                  `burst is "0"`,
		"5/s burst 2.5":                `burst is "2.5"`,
		"5/s burst 1 burst 2":          "two bursts",
		"5/s fixed-window sliding-log": "two algorithms",
		"5/s token-bucket":             "needs a burst",
		"5/s burst 9 fixed-window":     "a window takes none",
	} {
		_, err := quota.Parse("10/s, " + bad + ", 7/h")
		require.ErrorIs(t, err, sluice.ErrInvalid, bad)
		require.ErrorContains(t, err, fmt.Sprintf("limit %q", bad))
		require.ErrorContains(t, err, cause)
	}
	for text, cause := range map[string]string{"": "none given", " , ": "none given", strings.Repeat("1/s,", 2000): "over 4096 bytes"} {
		_, err := quota.Parse(text)
		require.ErrorContains(t, err, cause)
	}
	assert.Panics(t, func() { quota.MustParse("fast") })
}

func TestLimitsSurviveJSON(t *testing.T) {
	want := []quota.Limits{nil, quota.MustParse("2/s burst 4, 9 pages/h sliding-log, 7/month, 5/day Asia/Tokyo")}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	var got []quota.Limits
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, got)

	perSecond := want[1][quota.Calls]
	for _, unreadable := range []quota.Limits{{"Tokens": perSecond}, {"requests": perSecond}, {"a/b": perSecond}, {quota.Calls: {{}}}} {
		_, err := unreadable.MarshalText()
		require.ErrorIs(t, err, sluice.ErrInvalid, "%v", unreadable)
	}
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Add("0per 0/s")
	f.Add("1burst x/s")
	f.Fuzz(func(t *testing.T, text string) {
		limits, err := quota.Parse(text)
		if err != nil {
			require.ErrorIs(t, err, sluice.ErrInvalid)
			return
		}
		for _, list := range limits {
			for _, l := range list {
				require.NoError(t, l.Validate())
			}
		}
		if printed := limits.String(); len(printed) <= 4096 {
			again, err := quota.Parse(printed)
			require.NoError(t, err)
			require.Equal(t, limits, again)
		}
	})
}

func ExampleParse() {
	limits, _ := quota.Parse("500 RPM, 30k TPM, 10,000 requests per day fixed-window")
	fmt.Println(limits)

	_, err := quota.Parse("10/s, 1.000/day")
	fmt.Println(err)
	// Output:
	// 500/min, 10000/day fixed-window, 30000 tokens/min
	// sluice: invalid limit "1.000/day": "1.000" could be 1 or 1000: write the one you mean
}

func ExampleLimits() {
	var limits quota.Limits
	flags := flag.NewFlagSet("client", flag.ExitOnError)
	flags.TextVar(&limits, "limits", quota.MustParse("10/s"), "the API's limits")
	_ = flags.Parse([]string{"-limits", "2/s burst 40, 90k tokens/min"})
	fmt.Println(limits[quota.Calls][0].Burst, limits["tokens"][0].Rate)
	// Output: 40 90000/min
}
