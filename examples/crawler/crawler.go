package main

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/sluice/sluice/pool"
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
		c.hosts[u.Host] = newHost(u.Host, o.rate.Per/time.Duration(max(o.rate.N, 1)))
	}
	return c, c.startPool(ctx)
}

func (c *crawler) addSeeds(ctx context.Context) error {
	for _, u := range c.seeds {
		if err := c.add(ctx, job{url: u}); err != nil {
			return err
		}
	}
	return nil
}
