// Package growth is for tests that work grows no faster than its size.
package growth

import (
	"math"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
)

// AssertLinear fails if work, run in a bubble, takes over four times as long for 10n
// as it does ten times over for n. Quadratic work takes ten times as long, and cache misses
// alone up to twice. Noise only adds time, so it keeps the least of each, and tries again
// before it fails.
func AssertLinear(t *testing.T, n int, work func(t *testing.T, n int)) {
	t.Helper()
	// The collector would scan and free the stacks of the large run, which the small ones reuse.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	measure := func(n, times int) time.Duration {
		begin := time.Now()
		for range times {
			synctest.Test(t, func(t *testing.T) { work(t, n) })
		}
		return time.Since(begin)
	}
	small, large := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for range 6 {
		if small, large = min(small, measure(n, 10)), min(large, measure(10*n, 1)); large < 4*small {
			return
		}
	}
	t.Errorf("%d took %v, and ten runs of %d only %v", 10*n, large, n, small)
}
