// Package kit has the few helpers that the benchmarks share.
package kit

import (
	"fmt"
	"strings"
	"sync"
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

// Header prints the head of a Markdown table whose first column is text and whose others are figures.
func Header(cells ...string) {
	Row(cells...)
	fmt.Println("|---|" + strings.Repeat("--:|", len(cells)-1))
}

// Row prints a row of a Markdown table.
func Row(cells ...string) {
	fmt.Println("| " + strings.Join(cells, " | ") + " |")
}
