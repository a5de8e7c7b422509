package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/examples/gateway/redisurl"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/promstats"
	"github.com/sluice/sluice/redislimit"
)

//go:embed rules.yaml
var sampleRules []byte

// run serves until ctx ends, and then lets the requests in progress finish.
func run(ctx context.Context, o options, reload <-chan os.Signal, out io.Writer, log *slog.Logger) (err error) {
	if o.check {
		return check(o.rules, out)
	}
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

	servers := newServers(ctx, log)
	defer func() { err = errors.Join(err, servers.stop()) }()
	if o.upstream == nil {
		addr, err := servers.start("upstream", "127.0.0.1:0", http.HandlerFunc(greet))
		if err != nil {
			return err
		}
		o.upstream = &url.URL{Scheme: "http", Host: addr}
	}
	if o.metrics != "" {
		if _, err := servers.start("metrics", o.metrics, metricsHandler(limits)); err != nil {
			return err
		}
	}
	addr, err := servers.start("gateway", o.listen, limits.Wrap(newProxy(o.upstream, o.trusted, warn)))
	if err != nil {
		return err
	}
	if sample {
		fmt.Fprintf(out, "The sixth login in a minute is refused. Try:\n\n  curl -i -X POST 'http://%s/login?try=[1-6]'\n\nEdit %s to change the rules.\n", addr, o.rules)
	}

	watch(servers.ctx, o.rules, limits, reload, log) // until a signal, or until a server fails
	log.Info("stopping")
	return nil
}

// watch applies the rule file when it changes, and at once on a signal to reload.
func watch(ctx context.Context, path string, limits *httplimit.Middleware, reload <-chan os.Signal, log *slog.Logger) {
	apply := func(rules []httplimit.Rule) error {
		err := limits.SetRules(rules)
		if err == nil {
			log.Info("rules applied", "file", path, "rules", len(rules))
		}
		return err
	}
	for ctx.Err() == nil {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { // each Watch begins by reading the file
			_ = rulefile.Watch(watching, path, apply, func(err error) { log.Error("the old rules stay", "error", err) })
		})
		select {
		case <-reload:
		case <-ctx.Done():
		}
		stop()
		watcher.Wait()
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
