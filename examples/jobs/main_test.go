package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// row reads the fields of the line of out that starts with name.
func row(t *testing.T, out, name string, fields ...any) {
	t.Helper()
	for line := range strings.Lines(out) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), name+" "); ok {
			if _, err := fmt.Sscan(rest, fields...); err == nil {
				return
			}
		}
	}
	require.Failf(t, "no such row", "%s in\n%s", name, out)
}

func TestBulkBorrowsAndGivesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(context.Background(), 100, 6, &out))
		quiet, burst := []int{0, 20, 80}, []int{60, 20, 20}
		for i, want := range [][]int{quiet, quiet, burst, burst, quiet, quiet} {
			got := make([]int, 3)
			row(t, out.String(), fmt.Sprint(i+1, "s"), &got[0], &got[1], &got[2])
			assert.InDeltaSlice(t, want, got, 3, "second %d of\n%s", i+1, &out)
		}

		var started, dropped int
		var p50, p99 string
		row(t, out.String(), urgent, &started, &p50, &p99, &dropped)
		wait, err := time.ParseDuration(p99)
		require.NoError(t, err)
		assert.LessOrEqual(t, wait, 20*time.Millisecond)
		assert.InDelta(t, 120, started, 1)
		assert.Zero(t, dropped)
		row(t, out.String(), bulk, &started, &p50, &p99, &dropped)
		assert.Equal(t, "2s", p99)
		assert.Positive(t, dropped)
	})
}

func TestInterruptStillPrintsTheSummary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(context.Background(), 1500*time.Millisecond)
		defer cancel()
		var out strings.Builder
		require.NoError(t, run(ctx, 100, 60, &out))
		assert.NotContains(t, out.String(), "  2s ")
		assert.Regexp(t, `\nurgent +0 +- +- +0 +0\n`, out.String())
	})
}

func TestBadFlags(t *testing.T) {
	assert.ErrorContains(t, run(context.Background(), 0, 1, io.Discard), "-quota")
}
