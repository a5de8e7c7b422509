package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

const maxRedirects = 5 // in a row

// newClient returns a client that leaves redirects to the pool.
func newClient(o options) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = o.conns
	return &http.Client{
		Transport:     transport,
		Timeout:       o.timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// fetch is the pool's handler. Its result tells the pool what to do: RetryAfter
// slows the host down, Backoff delays this job alone, and any other error is final.
func (c *crawler) fetch(ctx context.Context, j job) error {
	h := c.hosts[j.url.Host]
	if err := h.begin(sluice.Attempt(ctx) > 1, c.pool.Rate(h.name)); err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, j.url.String(), nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", c.agent)
	resp, err := c.client.Do(req)
	if err != nil {
		return sluice.Backoff(firstBackoff, &outageError{error: errors.Unwrap(err)}) // without the URL, which the report adds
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
	switch {
	case code/100 == 3 && resp.Header.Get("Location") != "":
		return c.redirect(ctx, h, j, resp.Header.Get("Location"))
	case code/100 == 4 && j.robots != nil: // no robots.txt: everything is allowed
		return c.open(ctx, j.robots, robots{})
	case code/100 != 2:
		return status
	case j.robots != nil:
		rules, err := readRobots(resp.Body, c.agent)
		if errors.Is(err, errNotText) {
			return err
		} else if err != nil {
			return sluice.Backoff(firstBackoff, err)
		}
		return c.open(ctx, j.robots, rules)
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
	return sluice.Backoff(firstBackoff, err) // nil, unless the connection broke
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
