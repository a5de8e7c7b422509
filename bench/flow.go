package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// A demand is a limit, and the callers who want more than it gives.
type demand struct {
	rate    int // tokens a second
	burst   int
	waiters int // callers, consumers or workers
	cost    int // tokens for each call, if more than one
}

func (l demand) String() string {
	return fmt.Sprintf("%s/s, Burst %s, %s", commas(l.rate), commas(l.burst), counted(l.waiters, "waiter"))
}

// backlog is a queue's length that covers a late timer.
func (l demand) backlog() int { return max(1024, l.rate/50) }

// A flow meets a demand until ctx ends, and calls granted for each call let
// through or item started. It returns when all that it started has stopped.
type flow func(ctx context.Context, l demand, granted func())

// settling is how long a flow gets, from its first grant, to use up its burst.
const settling = 40 * time.Millisecond

// perGrant returns how much a rising quantity, such as the time, rises for each
// grant of a settled flow, over at least d. Both ends are read by a goroutine
// that has just been granted: cut at arbitrary moments, the span would be off
// by up to a token, or by a millisecond's batch of them.
func (f flow) perGrant(l demand, d time.Duration, quantity func() float64) float64 {
	type reading struct{ grants, quantity float64 }
	var grants atomic.Int64
	var wanted atomic.Bool
	readings := make(chan reading, 1)
	granted := func() {
		grants.Add(1)
		if wanted.Load() && wanted.CompareAndSwap(true, false) {
			readings <- reading{float64(grants.Load()), quantity()}
		}
	}
	nextGrant := func() reading {
		wanted.Store(true)
		return <-readings
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer background(cancel, func() { f(ctx, l, granted) })()
	nextGrant()
	time.Sleep(settling)
	first := nextGrant()
	time.Sleep(d)
	last := nextGrant()
	return (last.quantity - first.quantity) / (last.grants - first.grants)
}

// share is a probe for the percentage of the rate that is delivered.
func (f flow) share(l demand) gauge {
	return func(d time.Duration) float64 {
		start := time.Now()
		seconds := f.perGrant(l, d*5/2, func() float64 { return time.Since(start).Seconds() })
		return 100 * float64(max(l.cost, 1)) / seconds / float64(l.rate)
	}
}

// cpu is a probe for the process's CPU nanoseconds for each grant.
func (f flow) cpu(l demand) gauge {
	return func(d time.Duration) float64 {
		return f.perGrant(l, d, func() float64 { return float64(processCPU()) })
	}
}

// allocs is a probe for the process's allocations for each grant.
func (f flow) allocs(l demand) gauge {
	return func(d time.Duration) float64 {
		return hundredths(f.perGrant(l, 2*d, mallocs))
	}
}

// background starts run, and returns a function that calls interrupt and then
// waits for run to return.
func background(interrupt, run func()) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		run()
	}()
	return func() {
		interrupt()
		<-done
	}
}

// untilDone calls step until ctx ends. Any earlier error stops the run.
func untilDone(ctx context.Context, step func() error) {
	for ctx.Err() == nil {
		if err := step(); err != nil && ctx.Err() == nil {
			check(err)
		}
	}
}

// grantUntilDone waits again and again, and reports each wait that succeeds.
func grantUntilDone(ctx context.Context, wait func(context.Context) error, granted func()) {
	untilDone(ctx, func() error {
		err := wait(ctx)
		if err == nil {
			granted()
		}
		return err
	})
}

// counted returns "1 waiter" or "5,000 waiters".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return commas(n) + " " + noun
}
