package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/tokenchan"
)

// share runs workers on one token bucket, and changes its rate halfway.
func share(ctx context.Context, o options, out io.Writer) error {
	bucket, err := tokenchan.New(tokenchan.Config{Rate: o.rate, StartEmpty: true})
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	defer bucket.Close()

	calls := make([]atomic.Int64, o.workers)
	for i := range calls {
		workers.Go(func() {
			for {
				select {
				case <-bucket.C(): // one receive is one token
					calls[i].Add(1) // your work goes here
				case <-bucket.Done():
					return
				}
			}
		})
	}

	fmt.Fprintf(out, "%d goroutines share one token bucket.\n", o.workers)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for _, rate := range []sluice.Rate{o.rate, o.then} {
		if err := bucket.SetRate(rate); err != nil { // reaches those already waiting
			return err
		}
		for range o.seconds {
			select {
			case <-tick.C:
			case <-ctx.Done():
				return ctx.Err()
			}
			each, sum := make([]int64, len(calls)), int64(0)
			for i := range calls {
				each[i] = calls[i].Swap(0)
				sum += each[i]
			}
			fmt.Fprintf(out, "  at %v: %d calls this second, by goroutine %v\n", rate, sum, each)
		}
	}
	return nil
}

// smooth pushes a burst into a leaky bucket, and reads it out evenly spaced.
func smooth(ctx context.Context, o options, out io.Writer) error {
	queue, err := leakyqueue.New[int](leakyqueue.Config{Rate: o.rate, Capacity: o.burst})
	if err != nil {
		return err
	}
	defer queue.Close()

	fmt.Fprintf(out, "\n%d events hit a leaky bucket at once, and leave at %v.\n", o.burst, o.rate)
	start := time.Now()
	for event := range o.burst {
		if err := queue.Push(ctx, event+1); err != nil {
			return err
		}
	}
	var consumer sync.WaitGroup
	consumer.Go(func() {
		for event := range queue.Out() { // closed when the queue ends
			fmt.Fprintf(out, "  event %d at %.2fs\n", event, time.Since(start).Seconds())
		}
	})
	err = queue.Drain(ctx)
	left := queue.Close()
	consumer.Wait()
	if len(left) > 0 {
		fmt.Fprintln(out, "  not sent:", left)
	}
	return err
}
