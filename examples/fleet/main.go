// Fleet runs three processes that share one account at an LLM vendor, through Redis: two models with
// their own limits on tokens, under the account's limit on calls and its eight streams. Chats go ahead of
// bulk work, and fall over to the small model when the large one's day is spent.
//
// Read worker.go first: it has all of the use of Sluice. This file only starts the processes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
)

// These make the program a worker. A password in the environment does not show in the list of
// processes, as it would in a flag.
const (
	redisEnv  = "FLEET_WORKER_REDIS"
	vendorEnv = "FLEET_WORKER_VENDOR"
)

func main() {
	redisURL := flag.String("redis", "", "the `URL` of a Redis, such as redis://localhost:6379 (default: one embedded in this program)")
	seconds := flag.Int("seconds", 6, "how long to run")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if url := os.Getenv(redisEnv); url != "" {
		err = withRedis(url, func(client *redis.Client) error { return work(ctx, client, api{os.Getenv(vendorEnv)}) })
	} else {
		err = run(ctx, *redisURL, *seconds, os.Stdout)
	}
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func withRedis(url string, use func(*redis.Client) error) error {
	settings, err := redis.ParseURL(url)
	if err != nil {
		return err
	}
	client := redis.NewClient(settings)
	defer client.Close()
	return use(client)
}

func run(ctx context.Context, redisURL string, seconds int, out io.Writer) error {
	if seconds < 1 {
		return errors.New("-seconds must be at least 1")
	}
	if redisURL == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		redisURL = "redis://" + server.Addr()
	}
	// The workers would wait a minute for Redis. A mistyped URL should fail now, and once.
	if err := withRedis(redisURL, func(client *redis.Client) error { return client.Ping(ctx).Err() }); err != nil {
		return err
	}
	v := newVendor()
	server := httptest.NewServer(v)
	defer server.Close()

	group, ctx := errgroup.WithContext(ctx)
	workers, killAll := context.WithCancel(ctx)
	for range 3 {
		group.Go(func() error { return supervise(workers, redisEnv+"="+redisURL, vendorEnv+"="+server.URL) })
	}
	group.Go(func() error {
		defer killAll()
		return report(ctx, seconds, v, out)
	})
	return group.Wait()
}

// supervise runs a worker process, until ctx ends and kills it.
func supervise(ctx context.Context, env ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	if err := cmd.Run(); err != nil && ctx.Err() == nil {
		return fmt.Errorf("a worker failed: %w", err)
	}
	return nil
}

func report(ctx context.Context, seconds int, v *vendor, out io.Writer) error {
	fmt.Fprintf(out, "3 processes share %s and %d streams. Each second:\n", accountLimits, streams)
	fmt.Fprintln(out, "calls  bulk  chats on large  on small  most streams  refused  longest wait of a chat")
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for range seconds {
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		t := v.collect()
		fmt.Fprintf(out, "%5d %5d %15d %9d %13d %8d  %v\n", t.bulk+t.largeChats+t.smallChats, t.bulk, t.largeChats, t.smallChats,
			t.mostRunning, t.refused, t.longestChatWait.Round(time.Millisecond))
	}
	return nil
}
