package booking_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
)

func bucket(n int, per time.Duration) booking.Limit {
	return booking.LimitOf(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.Rate{N: n, Per: per}, Burst: n})
}

func TestAlgorithmsAreNumberedAsInSluice(t *testing.T) {
	assert.EqualValues(t, sluice.TokenBucket, booking.TokenBucket)
	assert.EqualValues(t, sluice.FixedWindow, booking.FixedWindow)
	assert.EqualValues(t, sluice.SlidingWindow, booking.SlidingWindow)
	assert.EqualValues(t, sluice.SlidingLog, booking.SlidingLog)
}

func TestEachLimitGetsACountOfItsOwnInAnyOrder(t *testing.T) {
	window := booking.LimitOf(sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(5)})
	limits := []booking.Limit{bucket(300, time.Minute), bucket(10, time.Second), bucket(200, time.Minute), window}
	reversed, tokens := slices.Clone(limits), slices.Clone(limits)
	slices.Reverse(reversed)
	booking.NameCounts("", limits)
	booking.NameCounts("", reversed)
	booking.NameCounts("/1m0s", tokens)

	assert.ElementsMatch(t, limits, reversed)
	assert.Empty(t, limits[1].Name, "the first bucket shares its count with Take")
	assert.Empty(t, limits[3].Name, "and so does a lone window")
	require.NoError(t, (&booking.Request{Limits: append(limits, tokens...)}).Check())
	assert.ErrorIs(t, (&booking.Request{Limits: append(limits, reversed[0])}).Check(), sluice.ErrInvalid)
}
