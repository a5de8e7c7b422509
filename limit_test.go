package sluice_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestAlgorithmText(t *testing.T) {
	for text, want := range map[string]sluice.Algorithm{
		"token-bucket": sluice.TokenBucket, "FixedWindow": sluice.FixedWindow,
		" Sliding Window\r\n": sluice.SlidingWindow, "SLIDING_LOG": sluice.SlidingLog,
	} {
		var got, again sluice.Algorithm
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got)
		written, err := got.MarshalText()
		require.NoError(t, err)
		require.NoError(t, again.UnmarshalText(written))
		assert.Equal(t, want, again)
	}
	var zero sluice.Algorithm
	require.ErrorIs(t, zero.UnmarshalText([]byte("sliding")), sluice.ErrInvalid)
	_, err := zero.MarshalText()
	require.ErrorIs(t, err, sluice.ErrInvalid)
	assert.Equal(t, "Algorithm(0)", zero.String())
}

func TestValidateNamesTheField(t *testing.T) {
	rate := sluice.PerSecond(5)
	for limit, field := range map[sluice.Limit]string{
		{Rate: rate}:                   "Algorithm",
		{Algorithm: 5, Rate: rate}:     "Algorithm",
		{Algorithm: sluice.SlidingLog}: "Rate",
		{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(-1)}: "Rate",
		{Algorithm: sluice.TokenBucket, Rate: rate}:                "Burst",
		{Algorithm: sluice.FixedWindow, Rate: rate, Burst: 1}:      "Burst",
	} {
		require.ErrorIs(t, limit.Validate(), sluice.ErrInvalid)
		require.ErrorContains(t, limit.Validate(), field)
	}
	assert.NoError(t, sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(0), Burst: 1}.Validate())
}

func TestValidateTakesAZoneOnlyOnACalendarsPeriod(t *testing.T) {
	window := func(per time.Duration, zone string) sluice.Limit {
		return sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 5, Per: per}, Zone: zone}
	}
	for _, l := range []sluice.Limit{
		window(day, "America/Los_Angeles"), window(7*day, "UTC"), window(sluice.Month, "Asia/Kolkata"), window(sluice.Month, ""), window(60*day, ""),
		{Algorithm: sluice.SlidingWindow, Rate: sluice.Every(3 * sluice.Month)},
		{Algorithm: sluice.FixedWindow, Rate: sluice.PerMonth(0), Zone: "UTC"},
	} {
		require.NoError(t, l.Validate(), l)
	}
	const wrongLimit = "Zone.*only a fixed window by the day, week or month"
	for l, cause := range map[sluice.Limit]string{
		window(time.Hour, "UTC"): wrongLimit,
		window(30*day, "UTC"):    wrongLimit,
		{Algorithm: sluice.SlidingWindow, Rate: sluice.Every(day), Zone: "UTC"}:         wrongLimit,
		{Algorithm: sluice.TokenBucket, Rate: sluice.Every(day), Burst: 1, Zone: "UTC"}: wrongLimit,
		window(2*sluice.Month, ""):     "Rate: 5/2month.*one month only",
		window(12*sluice.Month, "UTC"): "Rate.*one month only",
		window(day, "Local"):           "Zone.*one machine to the next",
		window(day, "Europe/Berln"):    `Zone: "Europe/Berln".*spelling.*time/tzdata`,
	} {
		require.ErrorIs(t, l.Validate(), sluice.ErrInvalid, l)
		assert.Regexp(t, cause, l.Validate().Error())
	}
}

func TestQuota(t *testing.T) {
	assert.Equal(t, 3, sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(5), Burst: 3}.Quota())
	assert.Equal(t, 5, sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerSecond(5)}.Quota())
}

func TestRetryAfterWrapsItsCause(t *testing.T) {
	require.ErrorIs(t, sluice.RetryAfter(time.Second, io.EOF), io.EOF)
	require.EqualError(t, sluice.RetryAfter(time.Second, io.EOF), "retry after 1s: EOF")
	require.EqualError(t, sluice.RetryAfter(-time.Second, nil), "retry after 0s")
	assert.Zero(t, sluice.Attempt(context.Background()))
}
