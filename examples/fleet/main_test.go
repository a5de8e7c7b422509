package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// The program starts copies of itself, which here is the test binary.
func TestMain(m *testing.M) {
	if os.Getenv(redisEnv) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// How much of it they use depends on the machine's speed, and is tested in package quota.
func TestThreeProcessesKeepToOneRate(t *testing.T) {
	url := ""
	if redistest.Available(t) {
		url = "unix://" + redistest.Start(t).Socket
	}
	var out strings.Builder
	start := time.Now()
	require.NoError(t, run(context.Background(), url, 3, &out))

	var seconds, total, chats, calls, bulk, large, small, running int
	for line := range strings.Lines(out.String()) {
		if _, err := fmt.Sscan(line, &calls, &bulk, &large, &small, &running); err == nil {
			seconds, total, chats = seconds+1, total+calls, chats+large+small
		}
	}
	assert.Equal(t, 3, seconds, out.String())
	assert.LessOrEqual(t, float64(total), 1+0.95*callsPerSecond*time.Since(start).Seconds())
	assert.Positive(t, chats, out.String())
}

func TestInterruptEndsEveryWorker(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, run(ctx, "", 3600, io.Discard), context.DeadlineExceeded)
}

func TestBadFlags(t *testing.T) {
	ctx := context.Background()
	require.ErrorContains(t, run(ctx, "", 0, io.Discard), "-seconds")
	require.ErrorContains(t, run(ctx, "ftp://x", 1, io.Discard), "scheme")
}
