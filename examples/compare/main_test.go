package main

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheManualShowsWhatItDraws(t *testing.T) {
	manual, err := os.ReadFile("../../docs/choosing.md")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(context.Background(), 10, &out))
		if !strings.Contains(strings.ReplaceAll(string(manual), "\r", ""), "```text\n"+out.String()+"```") {
			t.Errorf("the manual should show:\n%s", &out)
		}
	})
}

func TestLimitsAtTheEdgeOfTheRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for n, valid := range map[int]bool{0: false, 1: true, 1000: true, 1001: false} {
			assert.Equal(t, valid, run(context.Background(), n, io.Discard) == nil, "-n %d", n)
		}
	})
}

func TestStopsWhenInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		require.ErrorIs(t, run(ctx, 10, io.Discard), context.DeadlineExceeded)
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}
