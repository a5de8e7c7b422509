package main

import (
	"testing"
	"testing/synctest"
	"time"
)

// exactly returns a run, for split or addRun, that happens in a synctest bubble.
// Its clock is exact and an hour takes a moment, so the figures do not depend on
// the machine. Mark the table exact, and it is measured once.
func exactly(run func() []float64) func(time.Duration) []float64 {
	return func(time.Duration) (figures []float64) {
		// synctest needs a T only to report failures to. A run reports its own by
		// panicking, so a blank T will do.
		synctest.Test(new(testing.T), func(*testing.T) { figures = run() })
		return figures
	}
}
