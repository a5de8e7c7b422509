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

	"github.com/sluice/sluice/examples/crawler/web"
)

const maxRedirects = 5 // in a row

// An outageError is a failure that says more about the host than about the page: a
// refusal, no answer, or a gateway's word that the site is down.
type outageError struct {
	error
	wait time.Duration // that the host asked for
}

// A cutOffError says that the connection broke within a body.
type cutOffError struct{ error }

func tooLong(what string, wait time.Duration) error {
	return fmt.Errorf("its %s of %v is over %v", what, wait.Round(time.Second), maxPause)
}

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

// get sends one request. Its error leaves out the URL, which the report adds.
func (c *crawler) get(ctx context.Context, u *url.URL) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", c.agent)
	resp, err := c.client.Do(req)
	return resp, errors.Unwrap(err)
}

// read acts on an answer that is neither a refusal nor a server's error. status is the error to
// give for one that is no success either.
func (c *crawler) read(ctx context.Context, j job, resp *http.Response, status error) error {
	h, class := c.hosts[j.url.Host], resp.StatusCode/100
	switch {
	case class == 3 && resp.Header.Get("Location") != "":
		return c.redirect(ctx, h, j, resp.Header.Get("Location"))
	case class == 4 && j.robots != nil: // no robots.txt: everything is allowed
		return c.open(ctx, j.robots, web.Robots{})
	case class != 2:
		return status
	case j.robots != nil:
		rules, err := web.ReadRobots(resp.Body, c.agent)
		if errors.Is(err, web.ErrNotText) {
			return err
		}
		if err != nil {
			return &cutOffError{err}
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
	if !web.IsPage(resp.Header) {
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, c.body))
	for _, u := range web.FindLinks(j.url, resp.Header, body, c.agent) { // also of a page that was cut short
		if err := c.add(ctx, job{url: u, depth: j.depth + 1}); err != nil {
			return err
		}
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("read only the first %d bytes (-body)", c.body)
	}
	if err != nil {
		return &cutOffError{err}
	}
	return nil
}

func (c *crawler) redirect(ctx context.Context, h *host, j job, location string) error {
	to, err := web.Resolve(j.url, location)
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
		return c.submit(ctx, j)
	}
	h.update(func(t *tally) { t.found-- }) // it was no page: its target takes its place
	return c.add(ctx, j)
}
