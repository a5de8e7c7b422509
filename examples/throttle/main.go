// Throttle shows the two buckets. Plain goroutines share a token bucket whose
// rate changes while they wait; then a leaky bucket smooths a burst.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/tokenchan"
)

type options struct {
	rate, then              sluice.Rate
	workers, seconds, burst int
}

func main() {
	var o options
	flag.TextVar(&o.rate, "rate", sluice.PerSecond(10), "the `rate` of the workers at first, and of the leaky bucket")
	flag.TextVar(&o.then, "then", sluice.PerSecond(40), "the `rate` that the workers change to; 0/s pauses them")
	flag.IntVar(&o.workers, "workers", 4, "goroutines that share the token bucket")
	flag.IntVar(&o.seconds, "seconds", 2, "seconds at each rate")
	flag.IntVar(&o.burst, "burst", 10, "events that hit the leaky bucket at once")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "throttle:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	if min(o.workers, o.seconds, o.burst) < 1 {
		return errors.New("-workers, -seconds and -burst must be at least 1")
	}
	if err := share(ctx, o, out); err != nil {
		return err
	}
	return smooth(ctx, o, out)
}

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
