package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

const (
	attempts     = 3                // tries of a request that fails or is refused
	firstBackoff = time.Second      // before the second try of one that failed
	maxPause     = 10 * time.Minute // a host that asks for a longer wait is given up
	maxOutage    = 5                // and so is one that is down for this many pages in a row
	maxQueue     = 1 << 24          // never reached: -pages is what bounds the queue
)

// A job is one request. A redirect or a robots.txt is a job like any other, so
// the pool paces everything that reaches a host.
type job struct {
	url    *url.URL
	depth  int      // links followed from a URL that the user gave
	via    []string // the URLs that redirected here
	robots *origin  // whose robots.txt this is; nil for a page
}

type crawler struct {
	options
	hosts  map[string]*host // the pool's keys; fixed before the crawl starts
	pool   *pool.Keyed[job]
	client *http.Client
	onPage func(*url.URL)
}

// newCrawler prepares to crawl the hosts of o.seeds. It calls onPage, from many
// goroutines, for each page fetched.
func newCrawler(ctx context.Context, o options, onPage func(*url.URL)) (*crawler, error) {
	c := &crawler{options: o, hosts: map[string]*host{}, onPage: onPage, client: newClient(o)}
	for _, u := range o.seeds {
		c.hosts[u.Host] = newHost(u.Host, o.rate)
	}
	// The pool does not end with ctx, or Ctrl-C would cut off the requests under way.
	// Every host has workers enough: however many of them hang, the others go on.
	var err error
	c.pool, err = pool.NewKeyed(context.WithoutCancel(ctx),
		pool.Config{Workers: len(c.hosts) * o.conns, Queue: maxQueue, Attempts: attempts, MaxPause: maxPause, OnError: c.onError},
		pool.PerKey{Rate: o.rate, Workers: o.conns, Adaptive: o.adapt},
		c.fetch)
	return c, err
}

// crawl returns when no page is left. If ctx ends first, it starts no more
// requests, and returns when those under way have finished.
func (c *crawler) crawl(ctx context.Context) error {
	defer c.client.CloseIdleConnections()
	defer c.pool.Close()
	err := c.drain(ctx)
	if ctx.Err() != nil {
		return errors.Join(err, c.pool.Shutdown(context.WithoutCancel(ctx))) // -timeout bounds the wait
	}
	return err
}

func (c *crawler) drain(ctx context.Context) error {
	for _, u := range c.seeds {
		if err := c.add(ctx, job{url: u}); err != nil {
			return err
		}
	}
	return c.pool.Drain(ctx) // handlers may still submit the links they find
}

// An outageError is a failure that says more about the host than about the page: a
// refusal, no answer, or a gateway's word that the site is down.
type outageError struct {
	error
	wait time.Duration // that the host asked for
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

func tooLong(what string, wait time.Duration) error {
	return fmt.Errorf("its %s of %v is over %v", what, wait.Round(time.Second), maxPause)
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
