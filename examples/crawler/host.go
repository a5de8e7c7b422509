package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// A host is one key of the pool, with what the crawl has learned about it.
type host struct {
	mu sync.Mutex
	tally
	seen    map[string]bool
	origins map[string]*origin // by scheme
	gone    error              // why it gets no more requests
}

// A tally is what the report says of a host.
type tally struct {
	name                 string
	interval             time.Duration // between requests, at its limit
	found, pages         int
	requests, refused    int
	first, last          time.Time // when requests started
	failures             []string
	overPages, overDepth bool // links were left out for -pages, or for -depth
}

// An origin is the part of a host, http or https, that one robots.txt governs.
// The host's mutex guards it.
type origin struct {
	host    *host
	waiting []job // pages found before robots.txt was in
	ready   bool
	robots  robots
	err     error // why no page may be fetched
}

func newHost(name string, rate sluice.Rate) *host {
	return &host{
		tally:   tally{name: name, interval: rate.Per / time.Duration(max(rate.N, 1))},
		seen:    map[string]bool{},
		origins: map[string]*origin{},
	}
}

func (h *host) update(change func(*tally)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(&h.tally)
}

func (t *tally) fail(j job, why error) {
	t.failures = append(t.failures, fmt.Sprintf("%s: %v", j.url, why))
}

// begin counts a request, or returns why the host must not get one.
func (h *host) begin() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.gone != nil {
		return h.gone
	}
	h.last = time.Now()
	if h.requests++; h.requests == 1 {
		h.first = h.last
	}
	return nil
}

// add queues a page, if it is new, on one of our hosts and within the caps.
// With a handler's context Submit never blocks, so the mutex may be held.
func (c *crawler) add(ctx context.Context, j job) error {
	h := c.hosts[j.url.Host]
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.seen[j.url.String()]:
		return nil
	case j.depth > c.depth:
		h.overDepth = true
		return nil
	case h.found >= c.pages:
		h.overPages = true
		return nil
	}
	h.seen[j.url.String()] = true
	h.found++
	o := h.origins[j.url.Scheme]
	if o == nil {
		o = &origin{host: h, waiting: []job{j}}
		h.origins[j.url.Scheme] = o
		file := &url.URL{Scheme: j.url.Scheme, Host: h.name, Path: "/robots.txt"}
		return c.pool.Submit(ctx, h.name, job{url: file, robots: o})
	}
	return c.admit(ctx, o, j)
}

// admit submits a page if robots.txt allows it. The caller holds the mutex.
func (c *crawler) admit(ctx context.Context, o *origin, j job) error {
	switch h := o.host; {
	case !o.ready:
		o.waiting = append(o.waiting, j)
	case o.err != nil:
		h.fail(j, o.err)
	case o.robots.allows(j.url.RequestURI()):
		return c.pool.Submit(ctx, h.name, j)
	case j.depth == 0: // the user asked for this one, so say why not
		h.fail(j, errors.New("forbidden by robots.txt"))
	default:
		h.found--
	}
	return nil
}

// open applies a robots.txt, or the failure to get one, and lets the pages that
// waited for it go on.
func (c *crawler) open(ctx context.Context, o *origin, r robots, failure error) error {
	h := o.host
	if r.delay > maxPause {
		failure = c.giveUp(h, "Crawl-delay", r.delay)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.gone == nil && r.delay > h.interval { // a site may slow us down, never speed us up
		h.interval = r.delay
		// A bucket keeps what it earned at the old rate, but the delay counts from
		// the request for robots.txt.
		c.pool.Pause(h.name, time.Until(h.last.Add(r.delay)))
		if err := c.pool.Override(h.name, pool.PerKey{Rate: sluice.Every(r.delay)}); err != nil {
			return err
		}
	}
	o.ready, o.robots, o.err = true, r, failure
	for _, j := range o.waiting {
		if err := c.admit(ctx, o, j); err != nil {
			return err
		}
	}
	o.waiting = nil
	return nil
}

// giveUp ends requests to a host that asks for too long a wait, and returns
// that as an error. Its queued pages now fail with no request, so they need no
// pacing.
func (c *crawler) giveUp(h *host, what string, wait time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gone = fmt.Errorf("gave up on the host: its %s of %v is over %v", what, wait.Round(time.Second), maxPause)
	return errors.Join(h.gone, c.pool.Override(h.name, pool.PerKey{Rate: sluice.PerSecond(1_000_000)}))
}
