package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/pool"
)

const (
	attempts     = 3                // tries of a request that fails or is refused
	firstBackoff = time.Second      // before the second try of one that failed
	maxPause     = 10 * time.Minute // a host that asks for a longer wait is given up
	maxOutage    = 5                // and so is one that is down for this many pages in a row
	maxQueue     = 1 << 24          // never reached: -pages is what bounds the queue
)

// startPool makes the pool that paces the crawl. Its keys are the hosts.
func (c *crawler) startPool(ctx context.Context) (err error) {
	// The pool does not end with ctx, or Ctrl-C would cut off the requests under way.
	// Every host has workers enough: however many of them hang, the others go on.
	c.pool, err = pool.NewKeyed(context.WithoutCancel(ctx),
		pool.Config{Workers: len(c.hosts) * c.conns, Queue: maxQueue, Attempts: attempts, MaxPause: maxPause, OnError: c.onError},
		pool.PerKey{Rate: c.rate, Workers: c.conns, Adaptive: c.adapt},
		c.fetch)
	return err
}

// crawl returns when no page is left. If ctx ends first, it starts no more
// requests, and returns when those under way have finished.
func (c *crawler) crawl(ctx context.Context) error {
	defer c.client.CloseIdleConnections()
	defer c.pool.Close()
	err := c.addSeeds(ctx)
	if err == nil {
		err = c.pool.Drain(ctx) // handlers may still submit the links they find
	}
	if ctx.Err() != nil {
		return errors.Join(err, c.pool.Shutdown(context.WithoutCancel(ctx))) // -timeout bounds the wait
	}
	return err
}

// submit queues a request for its host. The queue is never full, so it does not block.
func (c *crawler) submit(ctx context.Context, j job) error { return c.pool.Submit(ctx, j.url.Host, j) }

// fetch is the pool's handler. Its result tells the pool what to do: RetryAfter
// slows the host down, Backoff delays this job alone, and any other error is final.
func (c *crawler) fetch(ctx context.Context, j job) error {
	h := c.hosts[j.url.Host]
	if err := h.begin(sluice.Attempt(ctx) > 1, c.pool.Rate(h.name)); err != nil {
		return err
	}
	resp, err := c.get(ctx, j.url)
	if err != nil {
		return sluice.Backoff(firstBackoff, &outageError{error: err})
	}
	defer resp.Body.Close()

	code := resp.StatusCode
	status := fmt.Errorf("%d %s", code, http.StatusText(code))
	wait, named := httplimit.ParseRetryAfter(resp)
	switch {
	case code == http.StatusTooManyRequests, code >= 400 && named:
		h.update(func(t *tally) { t.refused++ })
		if !named && !c.adapt { // an adaptive pool slows down by itself
			wait = time.Second << sluice.Attempt(ctx)
		}
		return sluice.RetryAfter(wait, &outageError{status, wait})
	case code == http.StatusInternalServerError:
		return sluice.Backoff(firstBackoff, status)
	case code/100 == 5:
		return sluice.Backoff(firstBackoff, &outageError{error: status})
	case wait > maxPause: // a redirect may name a wait too
		c.giveUp(h.name, tooLong("Retry-After", wait))
	case named:
		c.pool.Pause(h.name, wait)
	}
	h.update(func(t *tally) { t.outages = 0 })
	err = c.read(ctx, j, resp, status)
	if cut, ok := errors.AsType[*cutOffError](err); ok {
		return sluice.Backoff(firstBackoff, cut.error)
	}
	return err
}

// slowDown gives a host a Crawl-delay, counted from its last request.
func (c *crawler) slowDown(name string, delay time.Duration, last time.Time) error {
	c.pool.Pause(name, time.Until(last.Add(delay))) // or it could spend what it earned at the old rate
	return c.pool.Override(name, pool.PerKey{Rate: sluice.Every(delay)})
}

// onError hears of each job that has failed for good. It returns nil, so the crawl goes on.
func (c *crawler) onError(failed *sluice.ItemError) error {
	c.fail(failed.Item.(job), failed.Err)
	switch outage, ok := errors.AsType[*outageError](failed.Err); {
	case !ok:
	case outage.wait > maxPause:
		c.giveUp(failed.Key, tooLong("Retry-After", outage.wait))
	case c.hosts[failed.Key].countOutage() == maxOutage:
		c.giveUp(failed.Key, fmt.Errorf("%d pages in a row failed", maxOutage))
	}
	return nil
}

// giveUp fails a host's queued jobs at once, and any that come later.
func (c *crawler) giveUp(name string, why error) {
	h, err := c.hosts[name], fmt.Errorf("gave up on the host: %w", why)
	h.mu.Lock()
	h.gone = err
	h.mu.Unlock()
	for _, j := range c.pool.Remove(name) {
		c.fail(j, err)
	}
}
