package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"
)

//go:embed rules.yaml
var sampleRules []byte

// run serves until ctx ends, and then lets the requests in progress finish.
func run(ctx context.Context, o options, out io.Writer, log *slog.Logger) error {
	if o.check {
		return check(o.rules, out)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // so that it never ends the process; see watch
	sample := o.rules == ""
	if sample {
		dir, err := os.MkdirTemp("", "gateway")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		o.rules = filepath.Join(dir, "rules.yaml")
		if err := os.WriteFile(o.rules, sampleRules, 0o600); err != nil {
			return err
		}
	}

	warn, err := newWarner(log)
	if err != nil {
		return err
	}
	limits, err := openLimiter(ctx, o, warn)
	if err != nil {
		return err
	}
	defer limits.close()

	if o.upstream == nil {
		builtIn := httptest.NewServer(http.HandlerFunc(greet))
		defer builtIn.Close()
		o.upstream = &url.URL{Scheme: "http", Host: builtIn.Listener.Addr().String()}
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer listener.Close()

	group, ctx := errgroup.WithContext(ctx) // ctx now also ends if a server fails
	if o.metrics != "" {
		metrics, err := net.Listen("tcp", o.metrics)
		if err != nil {
			return fmt.Errorf("-metrics: %w", err)
		}
		log.Info("listening", "metrics", metrics.Addr())
		group.Go(func() error { return serve(ctx, metrics, limits.metrics(), log) })
	}
	log.Info("listening", "gateway", listener.Addr())
	group.Go(func() error { return serve(ctx, listener, limits.wrap(newProxy(o.upstream, o.trusted, warn)), log) })
	if sample {
		fmt.Fprintf(out, "The sixth login in a minute is refused. Try:\n\n  curl -i -X POST 'http://%s/login?try=[1-6]'\n\nEdit %s to change the rules.\n", listener.Addr(), o.rules)
	}

	limits.watch(ctx, o.rules, log)
	log.Info("stopping")
	return group.Wait()
}

func greet(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "The upstream got %s %q.\n", r.Method, r.URL.Path)
}
