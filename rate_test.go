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
	"100/s":              sluice.PerSecond(100),
	"0/s":                sluice.PerSecond(0),
	"007/s":              sluice.PerSecond(7),
	"010/s":              sluice.PerSecond(10),
	"2.0/s":              sluice.PerSecond(2),
	"0.5/s":              sluice.Every(2 * time.Second),
	".25/min":            sluice.Every(4 * time.Minute),
	"1.5/s":              {N: 3, Per: 2 * time.Second},
	"5/10m":              {N: 5, Per: 10 * time.Minute},
	"5 per 10 minutes":   {N: 5, Per: 10 * time.Minute},
	"3/1h30m":            {N: 3, Per: 90 * time.Minute},
	"3/1.5 h":            {N: 3, Per: 90 * time.Minute},
	"1000/day":           {N: 1000, Per: day},
	"1/Week":             sluice.Every(7 * day),
	"1/250ms":            sluice.Every(250 * time.Millisecond),
	"1/µs":               sluice.Every(time.Microsecond),
	"60 per minute":      sluice.PerMinute(60),
	" 60 / Min ":         sluice.PerMinute(60),
	"60\tPER\u00a0M\r\n": sluice.PerMinute(60),
	"4/hr":               sluice.PerHour(4),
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
		"1,000/s":                       `count "1,000"`,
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
		"2/day": {N: 2, Per: day}, "unset": {}, "1/0s": sluice.Every(0), "-1/h": sluice.PerHour(-1),
	} {
		assert.Equal(t, want, r.String())
	}
}

func TestRateSurvivesJSON(t *testing.T) {
	rnd := rand.New(rand.NewPCG(1, 2))
	rates := []sluice.Rate{{}, {N: math.MaxInt, Per: math.MaxInt64}}
	for range 1000 {
		step := []time.Duration{1, time.Millisecond, time.Second, day}[rnd.IntN(4)]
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
		require.NoError(t, sluice.Limit{Algorithm: sluice.FixedWindow, Rate: r}.Validate())
		again, err := sluice.ParseRate(r.String())
		require.NoError(t, err)
		require.Equal(t, r, again)
	})
}
