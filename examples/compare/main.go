// Compare plays the same traffic through the four counting algorithms and the
// leaky bucket, and draws what each lets through. Read limiters.go first.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"
)

const usage = `Usage: compare [flags]

Plays steady traffic, bursts, and traffic bunched at a window's edge through five
limiters, side by side in real time, and draws what each lets through. It takes
about six seconds.

`

func main() {
	n := flag.Int("n", 10, "the limit, in requests a second; also the bucket's burst and the queue's capacity")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *n, os.Stdout); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, n int, out io.Writer) error {
	if n < 1 || n > 1000 {
		return fmt.Errorf("-n is %d, want 1 to 1000", n)
	}
	fmt.Fprintf(out, "The limit is %d/s. A column is %v, and a full bar is %d requests or more.\n", n, column, n)

	start := time.Now().Truncate(time.Second).Add(time.Second) // as a fixed window does
	loads, limiters := patterns(n), contenders(n)
	results := make([][]outcome, len(loads))
	group, ctx := errgroup.WithContext(ctx)
	for i, load := range loads {
		results[i] = make([]outcome, len(limiters))
		for j, limiter := range limiters {
			group.Go(func() error {
				return limiter.play(ctx, traffic{start, load.arrivals}, &results[i][j])
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}

	for i, load := range loads {
		var offered outcome
		for _, at := range load.arrivals {
			offered.add(at, 0)
		}
		drawHeading(out, load.name)
		offered.draw(out, "offered", n)
		for j, limiter := range limiters {
			results[i][j].draw(out, limiter.name, n)
		}
	}
	return nil
}
