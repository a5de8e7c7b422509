// Throttle shows the two buckets. Plain goroutines share a token bucket whose
// rate changes while they wait; then a leaky bucket smooths a burst.
// Read buckets.go first.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sluice/sluice"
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
