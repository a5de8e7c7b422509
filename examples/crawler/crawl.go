package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/pool"
)

const (
	attempts     = 3                // tries of a request that gets a 429 or 503
	maxRedirects = 5                // in a row
	maxPause     = 10 * time.Minute // a host that asks for a longer wait is given up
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
	c := &crawler{options: o, hosts: map[string]*host{}, onPage: onPage, client: &http.Client{
		Timeout:       o.timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for _, u := range o.seeds {
		c.hosts[u.Host] = newHost(u.Host, o.rate)
	}
	// One request at a time to a host, and a worker for every host: however many
	// of them hang, the others go on.
	var err error
	c.pool, err = pool.NewKeyed(ctx,
		pool.Config{Workers: len(c.hosts), Attempts: attempts, MaxPause: maxPause},
		pool.PerKey{Rate: o.rate, Workers: 1},
		c.handle)
	return c, err
}

// crawl returns when no page is left, or the context of newCrawler ends.
func (c *crawler) crawl(ctx context.Context) error {
	defer c.client.CloseIdleConnections()
	defer c.pool.Close()
	for _, u := range c.seeds {
		if err := c.add(ctx, job{url: u}); err != nil {
			return err
		}
	}
	return c.pool.Drain(ctx) // handlers may still submit the links they find
}

// handle returns nil for a page that failed, since an error would stop the pool.
func (c *crawler) handle(ctx context.Context, j job) error {
	h := c.hosts[j.url.Host]
	err := h.begin()
	if err == nil {
		err = c.fetch(ctx, h, j)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if busy, ok := errors.AsType[*busyError](err); ok {
		switch {
		case busy.wait > maxPause:
			err = c.giveUp(h, "Retry-After", busy.wait)
		case sluice.Attempt(ctx) < attempts:
			return sluice.RetryAfter(busy.wait, err) // pauses this host alone
		default:
			c.pool.Pause(h.name, busy.wait) // the page is lost, but the host still gets its rest
		}
	}
	switch {
	case err != nil && j.robots != nil:
		return c.open(ctx, j.robots, robots{}, fmt.Errorf("robots.txt: %w", err))
	case err != nil:
		h.update(func(t *tally) { t.fail(j, err) })
	}
	return nil
}

// busyError is a 429 or 503.
type busyError struct {
	error
	wait time.Duration
}

func (c *crawler) fetch(ctx context.Context, h *host, j job) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, j.url.String(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", c.agent)
	resp, err := c.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which the report adds
	}
	defer resp.Body.Close()

	code := resp.StatusCode
	status := fmt.Errorf("%d %s", code, http.StatusText(code))
	switch {
	case code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable:
		if code == http.StatusTooManyRequests {
			h.update(func(t *tally) { t.refused++ })
		}
		wait, ok := httplimit.ParseRetryAfter(resp)
		if !ok {
			wait = time.Second << sluice.Attempt(ctx)
		}
		return &busyError{status, wait}
	case code/100 == 3 && resp.Header.Get("Location") != "":
		return c.redirect(ctx, h, j, resp.Header.Get("Location"))
	case code/100 == 4 && j.robots != nil: // no robots.txt: everything is allowed
		return c.open(ctx, j.robots, robots{}, nil)
	case code/100 != 2:
		return status
	case j.robots != nil:
		rules, err := readRobots(resp.Body, c.agent)
		if err != nil {
			return err
		}
		return c.open(ctx, j.robots, rules, nil)
	}
	if err := c.followLinks(ctx, j, resp); err != nil {
		return err
	}
	h.update(func(t *tally) { t.pages++ })
	c.onPage(j.url)
	return nil
}

func (c *crawler) followLinks(ctx context.Context, j job, resp *http.Response) error {
	if kind := mediaType(resp.Header); kind != "text/html" && kind != xhtml {
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, c.body))
	for _, u := range findLinks(j.url, resp.Header, body, c.agent) { // also of a page that was cut short
		if err := c.add(ctx, job{url: u, depth: j.depth + 1}); err != nil {
			return err
		}
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("read only the first %d bytes (-body)", c.body)
	}
	return err
}

func (c *crawler) redirect(ctx context.Context, h *host, j job, location string) error {
	to, err := resolve(j.url, location)
	j.via = append(j.via, j.url.String())
	switch {
	case err != nil:
		return fmt.Errorf("bad redirect: %w", err)
	case slices.Contains(j.via, to.String()):
		return errors.New("redirect loop")
	case len(j.via) > maxRedirects:
		return fmt.Errorf("over %d redirects", maxRedirects)
	case c.hosts[to.Host] == nil && j.depth == 0: // deeper, it is one more link that leads away
		return fmt.Errorf("redirects to %s, a host that was not given", to)
	}
	j.url = to
	if j.robots != nil {
		return c.pool.Submit(ctx, to.Host, j)
	}
	h.update(func(t *tally) { t.found-- }) // it was no page: its target takes its place
	return c.add(ctx, j)
}
