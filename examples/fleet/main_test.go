package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice"
)

// The program starts copies of itself, which here is the test binary.
func TestMain(m *testing.M) {
	if os.Getenv(workerEnv) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

func TestSurvivorsKeepToTheQuota(t *testing.T) {
	var out strings.Builder
	start := time.Now()
	require.NoError(t, run(context.Background(), options{rate: sluice.PerSecond(40), seconds: 2}, &out))
	bound := 1 + 40*time.Since(start).Seconds()

	var seconds, total, a, b, c, sum int
	for line := range strings.Lines(out.String()) {
		if _, err := fmt.Sscanf(line, "%d + %d + %d = %d", &a, &b, &c, &sum); err == nil {
			seconds, total = seconds+1, total+sum
		}
	}
	assert.Equal(t, 4, seconds, out.String())
	assert.LessOrEqual(t, float64(total), bound)
	assert.Positive(t, a+b, "the survivors' jobs in the last second:\n%s", &out)
	assert.Zero(t, c, "the victim's")
}

func TestInterruptEndsEveryWorker(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, run(ctx, options{rate: sluice.PerSecond(40), seconds: 3600}, io.Discard), context.DeadlineExceeded)
}

func TestBadFlags(t *testing.T) {
	ctx := context.Background()
	require.ErrorContains(t, run(ctx, options{}, io.Discard), "-seconds")
	require.ErrorContains(t, run(ctx, options{seconds: 1, redis: "ftp://x"}, io.Discard), "scheme")
	require.ErrorIs(t, run(ctx, options{seconds: 1, rate: sluice.PerSecond(0)}, io.Discard), sluice.ErrInvalid)
}
