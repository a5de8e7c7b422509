package main

import (
	"testing"
	"time"

	"github.com/sluice/sluice/bench/internal/kit"
)

// spread makes n calls in all, from so many goroutines. Each call is told its goroutine, and its number there.
func spread(goroutines, n int, call func(g, i int)) {
	kit.Together(goroutines, func(g int) {
		for i := range (n + g) / goroutines {
			call(g, i)
		}
	})
}

// inTurns reports what call takes on a clock, as a percentage of what baseline takes. It is for
// differences smaller than the machine's drift, which short turns share out evenly.
func inTurns(b *testing.B, unit string, clock func() time.Duration, turns int, call, baseline func()) {
	turn := func(call func()) time.Duration {
		before := clock()
		for range 50 {
			call()
		}
		return clock() - before
	}
	turn(call) // the first calls connect
	turn(baseline)
	var spent, base time.Duration
	for b.Loop() {
		for range turns { // in this order, so that neither always follows the other
			spent += turn(call)
			base += turn(baseline) + turn(baseline)
			spent += turn(call)
		}
	}
	b.ReportMetric(0, "ns/op") // which hides it
	b.ReportMetric(100*float64(spent)/float64(base), unit)
}
