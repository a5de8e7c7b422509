package main

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// No token of these rates falls on a whole second, where it would race the report.
var settings = options{
	rate: sluice.Every(300 * time.Millisecond), then: sluice.Every(70 * time.Millisecond),
	workers: 3, seconds: 1, burst: 3,
}

func TestRateChangesAndBurstIsSmoothed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(context.Background(), settings, &out))
		assert.Contains(t, out.String(), "at 1/300ms: 3 calls this second, by goroutine [1 1 1]\n")
		assert.Contains(t, out.String(), "at 1/70ms: 14 calls this second")
		assert.Contains(t, out.String(), "  event 1 at 0.00s\n  event 2 at 0.30s\n  event 3 at 0.60s\n")
	})
}

func TestInterruptStopsAtOnce(t *testing.T) {
	for after, lastLine := range map[time.Duration]string{
		500 * time.Millisecond:  "token bucket.\n$",
		2100 * time.Millisecond: `not sent: \[2 3\]\n$`,
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(context.Background(), after)
			defer cancel()
			var out strings.Builder
			start := time.Now()
			require.ErrorIs(t, run(ctx, settings, &out), context.DeadlineExceeded)
			assert.Equal(t, after, time.Since(start))
			assert.Regexp(t, lastLine, out.String())
		})
	}
}

func TestBadFlags(t *testing.T) {
	require.ErrorContains(t, run(context.Background(), options{}, io.Discard), "-workers")
	require.ErrorIs(t, run(context.Background(), options{workers: 1, seconds: 1, burst: 1}, io.Discard), sluice.ErrInvalid)
}
