package kit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Flow wants more than its limit gives until ctx ends, and calls granted with each amount that it gets.
type Flow func(ctx context.Context, granted func(n int))

// Measure runs a flow, and returns the amount granted each second over span, once warmUp has passed.
// It also returns the nanoseconds by which cpu rose for each of that amount.
func (f Flow) Measure(warmUp, span time.Duration, cpu func() time.Duration) (perSecond, cpuEach float64) {
	type reading struct {
		total int64
		at    time.Time
	}
	var total atomic.Int64
	var wanted atomic.Bool
	readings := make(chan reading, 1)
	// A span that began or ended between grants would be off by up to a grant, or by a millisecond's batch of them.
	atNextGrant := func() (reading, time.Duration) {
		wanted.Store(true)
		return <-readings, cpu()
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		f(ctx, func(n int) {
			sum := total.Add(int64(n))
			if wanted.Load() && wanted.CompareAndSwap(true, false) {
				readings <- reading{sum, time.Now()}
			}
		})
	})

	time.Sleep(warmUp)
	first, cpuBefore := atNextGrant()
	time.Sleep(span)
	last, cpuAfter := atNextGrant()
	amount := float64(last.total - first.total)
	return amount / last.at.Sub(first.at).Seconds(), float64(cpuAfter-cpuBefore) / amount
}

// Waiters is the Flow of n goroutines that each call wait, with their number, again and again.
func Waiters(n int, wait func(ctx context.Context, i int) error) Flow {
	return func(ctx context.Context, granted func(int)) {
		Together(n, func(i int) {
			Repeat(ctx, func() error {
				err := wait(ctx, i)
				if err == nil {
					granted(1)
				}
				return err
			})
		})
	}
}
