// Package kit has the few helpers that the benchmarks share.
package kit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

// Check panics on an error, since no figure could be trusted after one.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must returns v, after a [Check] of err.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Together runs f on n goroutines, numbered from 0, and waits for them.
func Together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// Repeat calls step until ctx ends. Any earlier error fails a [Check].
func Repeat(ctx context.Context, step func() error) {
	for ctx.Err() == nil {
		if err := step(); ctx.Err() == nil {
			Check(err)
		}
	}
}

// Simulate runs f on synctest's exact clock, where an hour takes a moment.
func Simulate(f func()) {
	// synctest needs a T only to report failures to, and f reports its own by panicking.
	synctest.Test(new(testing.T), func(*testing.T) { f() })
}

// Percentile returns the least sample that so many percent of the samples do not exceed.
func Percentile[T cmp.Ordered](samples []T, percent int) T {
	return slices.Sorted(slices.Values(samples))[(percent*len(samples)-1)/100]
}

// Header prints the head of a Markdown table whose first column is text and whose others are figures.
func Header(cells ...string) {
	Row(cells...)
	fmt.Println("|---|" + strings.Repeat("--:|", len(cells)-1))
}

// Row prints a row of a Markdown table.
func Row(cells ...string) {
	fmt.Println("| " + strings.Join(cells, " | ") + " |")
}

// Percent formats a share, of which 1 is the whole.
func Percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// Time formats nanoseconds to three digits, in a unit that suits them.
func Time(ns float64) string {
	units := []string{"ns", "µs", "ms", "s"}
	for ns >= 999.5 && len(units) > 1 {
		ns, units = ns/1000, units[1:]
	}
	return strconv.FormatFloat(ns, 'g', 3, 64) + " " + units[0]
}
