package main

import (
	"context"
	_ "embed"
	"errors"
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

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/cmd/redisurl"
	"github.com/sluice/sluice/httplimit/rulefile"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/promstats"
	"github.com/sluice/sluice/redislimit"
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
	config := httplimit.Config{TrustedProxies: o.trusted, OnError: warn}
	if o.redis != "" {
		client, err := redisurl.Connect(ctx, o.redis, warn)
		if err != nil {
			return err
		}
		defer client.Close()
		store, err := redislimit.New(client, o.redisConfig)
		if err != nil {
			return err
		}
		defer store.Close()
		config.Store = store
	}
	limits, err := httplimit.New(config)
	if err != nil {
		return err
	}
	defer limits.Close()

	// A bad file stops the start. Later on, it only leaves the old rules in force.
	rules, err := rulefile.Load(o.rules)
	if err == nil {
		err = limits.SetRules(rules)
	}
	if err != nil {
		return err
	}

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
		group.Go(func() error { return serve(ctx, metrics, metricsHandler(limits), log) })
	}
	log.Info("listening", "gateway", listener.Addr())
	group.Go(func() error { return serve(ctx, listener, limits.Wrap(newProxy(o.upstream, o.trusted, warn)), log) })
	if sample {
		fmt.Fprintf(out, "The sixth login in a minute is refused. Try:\n\n  curl -i -X POST 'http://%s/login?try=[1-6]'\n\nEdit %s to change the rules.\n", listener.Addr(), o.rules)
	}

	watch(ctx, o.rules, limits, log)
	log.Info("stopping")
	return group.Wait()
}

// watch applies the rule file whenever it changes, until ctx ends. SIGHUP restarts the
// Watch, which begins by reading the file.
func watch(ctx context.Context, path string, limits *httplimit.Middleware, log *slog.Logger) {
	apply := func(rules []httplimit.Rule) error {
		err := limits.SetRules(rules)
		if err == nil {
			log.Info("rules applied", "file", path, "rules", len(rules))
		}
		return err
	}
	for ctx.Err() == nil {
		untilHangUp, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
		_ = rulefile.Watch(untilHangUp, path, apply, func(err error) { log.Error("the old rules stay", "error", err) })
		stop()
	}
}

func check(path string, out io.Writer) error {
	if path == "" {
		return errors.New("-check needs -rules")
	}
	rules, err := rulefile.Load(path)
	for _, r := range rules {
		fmt.Fprintf(out, "%s: %v, %v\n", r.Name, r.Limit.Rate, r.Limit.Algorithm)
	}
	return err
}

// newWarner limits log lines, since an outage would write one for every request.
func newWarner(log *slog.Logger) (func(error), error) {
	lines, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1), Burst: 5})
	return func(err error) {
		if lines.Allow() {
			log.Warn(err.Error())
		}
	}, err
}

func metricsHandler(limits *httplimit.Middleware) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(promstats.NewGroup("gateway", limits.Stats), collectors.NewGoCollector())
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

func greet(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "The upstream got %s %q.\n", r.Method, r.URL.Path)
}
