package sluice_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

const day = 24 * time.Hour

var goodRates = map[string]sluice.Rate{
	"100/s":                   sluice.PerSecond(100),
	"0/s":                     sluice.PerSecond(0),
	"007/s":                   sluice.PerSecond(7),
	"010/s":                   sluice.PerSecond(10),
	"2.0/s":                   sluice.PerSecond(2),
	"0.5/s":                   sluice.Every(2 * time.Second),
	".25/min":                 sluice.Every(4 * time.Minute),
	"1.5/s":                   {N: 3, Per: 2 * time.Second},
	"5/10m":                   {N: 5, Per: 10 * time.Minute},
	"5 per 10 minutes":        {N: 5, Per: 10 * time.Minute},
	"3/1h30m":                 {N: 3, Per: 90 * time.Minute},
	"3/1.5 h":                 {N: 3, Per: 90 * time.Minute},
	"1000/day":                {N: 1000, Per: day},
	"1/Week":                  sluice.Every(7 * day),
	"1/250ms":                 sluice.Every(250 * time.Millisecond),
	"1/µs":                    sluice.Every(time.Microsecond),
	"60 per minute":           sluice.PerMinute(60),
	" 60 / Min ":              sluice.PerMinute(60),
	"60\tPER\u00a0M\r\n":      sluice.PerMinute(60),
	"100 req/s":               sluice.PerSecond(100),
	"100rps":                  sluice.PerSecond(100),
	"60 RPM":                  sluice.PerMinute(60),
	"5 qps":                   sluice.PerSecond(5),
	"1krps":                   sluice.PerSecond(1000),
	"200 rpd":                 {N: 200, Per: day},
	"10r/s":                   sluice.PerSecond(10),
	"1k/s":                    sluice.PerSecond(1000),
	"10kreq/s":                sluice.PerSecond(10_000),
	"1.5K calls / hour":       sluice.PerHour(1500),
	"2M/day":                  {N: 2_000_000, Per: day},
	"1,000/day":               {N: 1000, Per: day},
	"1,234,567/3,600s":        sluice.PerHour(1_234_567),
	"100 requests per minute": sluice.PerMinute(100),
	"10 a second":             sluice.PerSecond(10),
	"1 call every 5 s":        sluice.Every(5 * time.Second),
	"0.125/s":                 sluice.Every(8 * time.Second),
	"1.1250/s":                {N: 9, Per: 8 * time.Second},
	"1/1.234s":                sluice.Every(1234 * time.Millisecond),
	"3/1H30M":                 {N: 3, Per: 90 * time.Minute},
	"0.3333333333333333/s":    sluice.Every(3*time.Second + 1),
	"16.666666666666668/s":    {N: 16, Per: 960 * time.Millisecond},
	"50k/month":               sluice.PerMonth(50_000),
	"10,000 requests a Month": sluice.PerMonth(10_000),
	"5/mo":                    sluice.PerMonth(5),
	"9 per 3 months":          {N: 9, Per: 3 * sluice.Month},
	"4/hr":                    sluice.PerHour(4),
}

func TestParseRate(t *testing.T) {
	for text, want := range goodRates {
		got, err := sluice.ParseRate(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

func TestParseRateNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                              "want a count and a period",
		"100":                           "want a count and a period",
		"-1/s":                          `count "-1"`,
		"NaN/s":                         `count "nan"`,
		"2e9/s":                         `count "2e9"`,
		"1,5/s":                         `count "1,5"`,
		"0,125/s":                       `count "0,125"`,
		"1.000.000/day":                 `count "1.000.000"`,
		"1.000/day":                     "could be 1 or 1000",
		"12.500 req/h":                  "could be 12.5 or 12500",
		"1.125/s":                       "could be 1.1250 or 1125",
		"5/3.600s":                      "could be 3.6 or 3600",
		"100/1M":                        "a minute or a month",
		"100/M":                         "a minute or a month",
		"1K per 3 M":                    "a minute or a month",
		"10 MB/s":                       `cannot read "mb"`,
		"90k tpm":                       `cannot read "tokens"`,
		"0.00000000001/s":               "292 years",
		"1 000/s":                       `count "1 000"`,
		"/s":                            `count ""`,
		"99999999999999999999/s":        "too many digits",
		"5/":                            "missing or 0",
		"5/0s":                          "missing or 0",
		"5/-1s":                         `"-1s"`,
		"5/10":                          `"10"`,
		"5/s/s":                         `"/s"`,
		"5/min s":                       `"s"`,
		"1/year":                        `unknown unit "year"`,
		"1/0.5ns":                       "whole nanoseconds",
		"1/200000days":                  "292 years",
		strings.Repeat("1", 999) + "/s": "over 100 bytes",
	} {
		_, err := sluice.ParseRate(text)
		require.ErrorIs(t, err, sluice.ErrInvalid, text)
		assert.ErrorContains(t, err, cause)
	}
}

func TestRateString(t *testing.T) {
	for want, r := range map[string]sluice.Rate{
		"100/s": sluice.PerSecond(100), "5/10min": {N: 5, Per: 10 * time.Minute}, "1/1500ms": sluice.Every(1500 * time.Millisecond),
		"7/month": sluice.PerMonth(7), "1/12month": sluice.Every(12 * sluice.Month), "1/30day": sluice.Every(30 * day),
		"2/day": {N: 2, Per: day}, "unset": {}, "1/0s": sluice.Every(0), "-1/h": sluice.PerHour(-1),
	} {
		assert.Equal(t, want, r.String())
	}
}

func TestRateSurvivesJSON(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 2))
	rates := []sluice.Rate{{}, {N: math.MaxInt, Per: math.MaxInt64}}
	for range 1000 {
		step := []time.Duration{1, time.Millisecond, time.Second, day, sluice.Month / 4}[rnd.IntN(5)]
		rates = append(rates, sluice.Rate{N: rnd.Int() >> rnd.IntN(64), Per: step * time.Duration(1+rnd.IntN(9999))})
	}
	text, err := json.Marshal(rates)
	require.NoError(t, err)
	var got []sluice.Rate
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, rates, got)

	_, err = sluice.PerSecond(-1).MarshalText()
	require.ErrorIs(t, err, sluice.ErrInvalid)
	kept := sluice.PerSecond(1)
	require.ErrorIs(t, kept.UnmarshalText([]byte("fast")), sluice.ErrInvalid)
	assert.Equal(t, sluice.PerSecond(1), kept)
}

func FuzzParseRate(f *testing.F) {
	for text := range goodRates {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := sluice.ParseRate(text)
		if err != nil {
			require.ErrorIs(t, err, sluice.ErrInvalid)
			return
		}
		require.NoError(t, sluice.Limit{Algorithm: sluice.SlidingLog, Rate: r}.Validate())
		again, err := sluice.ParseRate(r.String())
		require.NoError(t, err)
		require.Equal(t, r, again)
	})
}
