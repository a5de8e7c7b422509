package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/cmd/redisurl"
	"github.com/sluice/sluice/httplimit/rulefile"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/promstats"
	"github.com/sluice/sluice/redislimit"
)

// A limiter enforces a rule file.
type limiter struct {
	middleware *httplimit.Middleware
	closers    []func() // in the order opened
}

// openLimiter returns a limiter that counts in memory or, with -redis, in Redis. A bad rule file
// stops it here. Later on, one only leaves the old rules in force.
func openLimiter(ctx context.Context, o options, warn func(error)) (_ *limiter, err error) {
	l := new(limiter)
	defer func() {
		if err != nil {
			l.close()
		}
	}()

	config := httplimit.Config{TrustedProxies: o.trusted, OnError: warn}
	if o.redis != "" {
		client, err := redisurl.Connect(ctx, o.redis, warn)
		if err != nil {
			return nil, err
		}
		l.closers = append(l.closers, func() { client.Close() })
		store, err := redislimit.New(client, o.redisConfig)
		if err != nil {
			return nil, err
		}
		l.closers = append(l.closers, func() { store.Close() })
		config.Store = store
	}
	l.middleware, err = httplimit.New(config)
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, l.middleware.Close)

	rules, err := rulefile.Load(o.rules)
	if err != nil {
		return nil, err
	}
	return l, l.middleware.SetRules(rules)
}

// wrap passes next the requests that the rules admit.
func (l *limiter) wrap(next http.Handler) http.Handler { return l.middleware.Wrap(next) }

func (l *limiter) close() {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
}

// watch applies the rule file whenever it changes, until ctx ends. SIGHUP restarts the
// Watch, which begins by reading the file.
func (l *limiter) watch(ctx context.Context, path string, log *slog.Logger) {
	apply := func(rules []httplimit.Rule) error {
		err := l.middleware.SetRules(rules)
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

// metrics serves each rule's counts to Prometheus.
func (l *limiter) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(promstats.NewGroup("gateway", l.middleware.Stats), collectors.NewGoCollector())
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// check lists the rules in a file, or says what is wrong with it.
func check(path string, out io.Writer) error {
	if path == "" {
		return errors.New("-check needs -rules")
	}
	rules, err := rulefile.Load(path)
	for _, r := range rules {
		fmt.Fprintf(out, "%s: %s, %v\n", r.Name, strings.TrimSpace(r.Limit.Rate.String()+" "+r.Limit.Zone), r.Limit.Algorithm)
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
