package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/sluice/sluice/examples/crawler/web"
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
	name                       string
	ceiling                    time.Duration // the least time between requests
	allowed                    float64       // the requests a second that the pool last allowed
	found, pages               int
	requests, refused, retries int
	outages                    int       // pages that have failed with one since the host last answered
	first, last                time.Time // when requests started
	failures                   []string
	overPages, overDepth       bool // links were left out for -pages, or for -depth
}

// An origin is the part of a host, http or https, that one robots.txt governs.
// The host's mutex guards it.
type origin struct {
	host    *host
	waiting []job // pages found before robots.txt was in
	ready   bool
	robots  web.Robots
	err     error // why no page may be fetched
}

func newHost(name string, ceiling time.Duration) *host {
	return &host{
		tally:   tally{name: name, ceiling: ceiling},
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
func (h *host) begin(retry bool, allowed float64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.gone != nil {
		return h.gone
	}
	h.last, h.allowed = time.Now(), allowed
	if retry {
		h.retries++
	}
	if h.requests == 0 {
		h.first = h.last
	}
	h.requests++
	return nil
}

func (h *host) countOutage() (inARow int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outages++
	return h.outages
}

// add queues a page, if it is new, on one of our hosts and within the caps.
// It may hold the mutex, since submit does not block.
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
		return c.submit(ctx, job{url: file, robots: o})
	}
	return c.admit(ctx, o, j)
}

// admit submits a page if robots.txt allows it. The caller holds the mutex.
func (c *crawler) admit(ctx context.Context, o *origin, j job) error {
	switch h := o.host; {
	case !o.ready:
		o.waiting = append(o.waiting, j)
	case h.gone != nil:
		h.fail(j, h.gone)
	case o.err != nil:
		h.fail(j, o.err)
	case o.robots.Allows(j.url.RequestURI()):
		return c.submit(ctx, j)
	case j.depth == 0: // the user asked for this one, so say why not
		h.fail(j, errors.New("forbidden by robots.txt"))
	default:
		h.found--
	}
	return nil
}

// open applies a robots.txt, and lets the pages that waited for it go on.
func (c *crawler) open(ctx context.Context, o *origin, r web.Robots) error {
	h := o.host
	if r.Delay > maxPause {
		c.giveUp(h.name, tooLong("Crawl-delay", r.Delay))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.gone == nil && r.Delay > h.ceiling { // a site may slow us down, never speed us up
		h.ceiling = r.Delay
		if err := c.slowDown(h.name, r.Delay, h.last); err != nil {
			return err
		}
	}
	o.ready, o.robots = true, r
	for _, j := range o.waiting {
		if err := c.admit(ctx, o, j); err != nil {
			return err
		}
	}
	o.waiting = nil
	return nil
}

// fail records that a job has failed for good. Without its robots.txt, no page of
// an origin may be fetched.
func (c *crawler) fail(j job, why error) {
	o := j.robots
	if o == nil {
		c.hosts[j.url.Host].update(func(t *tally) { t.fail(j, why) })
		return
	}
	o.host.update(func(t *tally) {
		o.ready, o.err = true, fmt.Errorf("robots.txt: %w", why)
		for _, page := range o.waiting {
			t.fail(page, o.err)
		}
		o.waiting = nil
	})
}
