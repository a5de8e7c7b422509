package main

import (
	"math"
	"runtime"
	"sync"
	"time"
)

// A gauge is a probe that computes its own figure.
type gauge func(d time.Duration) float64

func (g gauge) measure(d time.Duration) float64 { return g(d) }

// A workload is a probe for the nanoseconds that one operation takes. It sets
// up, untimed, and returns run, which does n operations and is called several
// times, and stop, which cleans up and may be nil.
type workload func() (run func(n int), stop func())

func (w workload) measure(d time.Duration) float64 {
	n, elapsed, _ := w.repeat(d)
	return float64(elapsed) / float64(n)
}

// allocs is a probe for the allocations of one operation of w, by all
// goroutines, to the nearest hundredth.
func allocs(w workload) gauge {
	return func(d time.Duration) float64 {
		n, _, allocated := w.repeat(d)
		return hundredths(allocated / float64(n))
	}
}

// mallocs returns the number of allocations so far.
func mallocs() float64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.Mallocs)
}

func hundredths(v float64) float64 { return math.Round(100*v) / 100 }

// repeat runs ever larger batches, which warm w up, until one fills most of d.
func (w workload) repeat(d time.Duration) (n int, elapsed time.Duration, allocated float64) {
	run, stop := w()
	if stop != nil {
		defer stop()
	}
	for n = 1; ; {
		before := mallocs()
		start := time.Now()
		run(n)
		elapsed = time.Since(start)
		if elapsed >= d/2 || n == maxBatch {
			return n, elapsed, mallocs() - before
		}
		growth := min(float64(d)/float64(max(elapsed, 1)), 20)
		n = int(min(float64(n)*growth, maxBatch))
	}
}

const maxBatch = 1e9

// split turns a run that yields several figures into a gauge for each, to go
// in different rows. The run is repeated only when a figure is asked for again.
func split(figures int, run func(d time.Duration) []float64) []gauge {
	var latest []float64
	unread := make([]bool, figures)
	gauges := make([]gauge, figures)
	for i := range gauges {
		gauges[i] = func(d time.Duration) float64 {
			if !unread[i] {
				latest = run(d)
				for j := range unread {
					unread[j] = true
				}
			}
			unread[i] = false
			return latest[i]
		}
	}
	return gauges
}

// inTurns returns a gauge for each workload, from one run in which they take turns
// of a few milliseconds. It suits costs that drift more between samples than they differ.
func inTurns(ws ...workload) []gauge {
	const turn = 100
	return split(len(ws), func(d time.Duration) []float64 {
		runs := make([]func(int), len(ws))
		for i, w := range ws {
			run, stop := w()
			defer stop()
			run(turn)
			runs[i] = run
		}
		costs, turns := make([]float64, len(ws)), 0.0
		for start := time.Now(); time.Since(start) < time.Duration(2*len(ws))*d; {
			turns++
			for i, run := range runs {
				began := time.Now()
				run(turn)
				costs[i] += (float64(time.Since(began))/turn - costs[i]) / turns
			}
		}
		return costs
	})
}

// addRun enters a contender in several rows, with a figure of one run in each.
func addRun(rows []row, as func(string, probe) entry, name string, run func(d time.Duration) []float64) {
	for i, g := range split(len(rows), run) {
		rows[i].entries = append(rows[i].entries, as(name, g))
	}
}

// together runs goroutines, numbered from 0, and waits for them.
func together(goroutines int, run func(g int)) {
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() { run(g) })
	}
	wg.Wait()
}

// parallel shares n operations among goroutines that run together.
func parallel(goroutines, n int, run func(g, n int)) {
	together(goroutines, func(g int) { run(g, (n+g)/goroutines) })
}

// check stops the run: a figure taken past an error would mislead.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
