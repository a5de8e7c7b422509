// Fleet runs three worker processes on one quota in Redis, and kills one of them
// halfway. The other two take up its share, and the total rate holds.
//
// worker.go is the part to copy. This file only starts workers and counts their jobs.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice"
)

// workerEnv makes this program a worker, and holds its Redis URL. A password
// there does not show in the list of processes, as it would in a flag.
const workerEnv = "FLEET_WORKER_REDIS"

type options struct {
	redis   string
	rate    sluice.Rate
	seconds int
}

func main() {
	var o options
	flag.StringVar(&o.redis, "redis", "", "the `URL` of a Redis, such as redis://localhost:6379 (default: one embedded in this program)")
	flag.TextVar(&o.rate, "rate", sluice.PerSecond(60), "the `rate` of all workers together")
	flag.IntVar(&o.seconds, "seconds", 3, "seconds before the kill, and after it")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if url := os.Getenv(workerEnv); url != "" {
		err = work(ctx, url, o.rate, os.Stdout)
	} else {
		err = run(ctx, o, os.Stdout)
	}
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	if o.seconds < 1 {
		return errors.New("-seconds must be at least 1")
	}
	if o.redis == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		o.redis = "redis://" + server.Addr()
	}
	// Bad settings are reported once, here, and not by each worker.
	_, closeQuota, err := quota(ctx, o.redis, o.rate)
	if err != nil {
		return err
	}
	closeQuota()

	group, ctx := errgroup.WithContext(ctx)
	fleet, killAll := context.WithCancel(ctx)
	victim, kill := context.WithCancel(fleet)
	defer kill()
	var jobs [3]atomic.Int64
	for i, life := range []context.Context{fleet, fleet, victim} {
		group.Go(func() error { return supervise(life, o, &jobs[i]) })
	}
	group.Go(func() error {
		defer killAll()
		fmt.Fprintf(out, "3 processes share %v.\n", o.rate)
		if err := report(ctx, o.seconds, &jobs, out); err != nil {
			return err
		}
		kill()
		fmt.Fprintln(out, "Killed the third.")
		return report(ctx, o.seconds, &jobs, out)
	})
	return group.Wait()
}

// supervise runs a worker process and counts its jobs, until ctx ends and kills it.
func supervise(ctx context.Context, o options, jobs *atomic.Int64) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, "-rate", o.rate.String())
	cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"="+o.redis), os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		jobs.Add(1)
	}
	if err := cmd.Wait(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("a worker failed: %w", err)
	}
	return nil
}

func report(ctx context.Context, seconds int, jobs *[3]atomic.Int64, out io.Writer) error {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for range seconds {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		a, b, c := jobs[0].Swap(0), jobs[1].Swap(0), jobs[2].Swap(0)
		fmt.Fprintf(out, "  %3d + %3d + %3d = %3d jobs this second\n", a, b, c, a+b+c)
	}
	return nil
}
