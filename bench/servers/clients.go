package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/quota"
)

const callers = 32

// A client sends all that it dares through a trial, until ctx ends.
type client struct {
	name string
	run  func(ctx context.Context, t *trial)
}

func toldClients() []client {
	return []client{{"Quota", quotaClient}, {"Transport", transportClient}, {"x/time-100", xtimeClient(1)}, {"x/time-90", xtimeClient(0.9)}}
}

func adaptiveClients() []client {
	return []client{{"pool", adaptivePool}, {"Transport", adaptiveTransport}}
}

// stated is the limit as a trial's client is told it.
func stated(t *trial) quota.Limits {
	if t.toldBurst > 0 {
		return quota.MustParse(fmt.Sprintf("%s burst %d", t.limit.name, t.toldBurst))
	}
	return quota.MustParse(t.limit.name)
}

// ceiling is all that an adaptive client is told.
func ceiling(t *trial) sluice.Rate { return sluice.PerSecond(10 * t.limit.perSecond()) }

func quotaClient(ctx context.Context, t *trial) {
	q := kit.Must(quota.New(quota.Config{Limits: stated(t)}))
	defer q.Close()
	repeat(ctx, func() error {
		return q.Do(ctx, nil, func(ctx context.Context) error { return get(ctx, t, t.server.url) })
	})
}

func transportClient(ctx context.Context, t *trial) {
	throughTransport(ctx, t, httplimit.TransportConfig{Base: t, Limits: stated(t)})
}

func adaptiveTransport(ctx context.Context, t *trial) {
	throughTransport(ctx, t, httplimit.TransportConfig{Base: t, Limits: quota.MustParse(ceiling(t).String()), Adaptive: true})
}

func throughTransport(ctx context.Context, t *trial, config httplimit.TransportConfig) {
	transport := kit.Must(httplimit.NewTransport(config))
	defer transport.Close()
	repeat(ctx, func() error { return get(ctx, transport, t.server.url) })
}

func adaptivePool(ctx context.Context, t *trial) {
	config := pool.Config{Workers: callers, Rate: ceiling(t), Adaptive: true, OnError: func(*sluice.ItemError) error { return nil }}
	p := kit.Must(pool.New(ctx, config, func(ctx context.Context, _ int) error { return get(ctx, t, t.server.url) }))
	defer p.Close()
	repeat(ctx, func() error { return p.Submit(ctx, 0) })
}

// xtimeClient is x/time/rate, set to a share of the limit. It ignores refusals.
func xtimeClient(share float64) func(context.Context, *trial) {
	return func(ctx context.Context, t *trial) {
		limiter := rate.NewLimiter(rate.Limit(share*float64(t.limit.perSecond())), max(t.toldBurst, 1))
		repeat(ctx, func() error {
			if err := limiter.Wait(ctx); err != nil {
				return err
			}
			return get(ctx, t, t.server.url)
		})
	}
}

// repeat has all the callers call until ctx ends. It drops their errors, since the trial counts each request.
func repeat(ctx context.Context, call func() error) {
	kit.Together(callers, func(int) {
		for ctx.Err() == nil {
			_ = call()
		}
	})
}

// get makes one call, and reports a refusal as docs/quota.md says to.
func get(ctx context.Context, through http.RoundTripper, url string) error {
	resp, err := through.RoundTrip(kit.Must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
	if err != nil {
		return sluice.Backoff(time.Second, err)
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	if isRefusal(resp) {
		wait, _ := httplimit.ParseRetryAfter(resp)
		return sluice.RetryAfter(wait, errors.New(resp.Status))
	}
	return err
}

// isRefusal includes 503, which is nginx's default.
func isRefusal(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable
}
