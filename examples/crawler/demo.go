package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// A demoSite serves a tree of pages, a redirect and a corner closed to crawlers.
type demoSite struct {
	about            string
	perSecond, pages int
	statesLimit      bool   // as a Crawl-delay
	retryAfter       string // sent with a 429
	queues           bool   // over its limit it makes requests wait, and refuses none
	flaky            bool   // some pages fail the first time
}

func demoSites() []demoSite {
	return []demoSite{
		{about: "states it in robots.txt", perSecond: 4, pages: 25, statesLimit: true, retryAfter: "1"},
		{about: "states it, and is flaky", perSecond: 20, pages: 100, statesLimit: true, retryAfter: "1", flaky: true},
		{about: "hides it: 429 with Retry-After", perSecond: 10, pages: 60, retryAfter: "1"},
		{about: "hides it: a bare 429", perSecond: 40, pages: 280},
		{about: "hides it: only slows down", perSecond: 25, pages: 180, queues: true},
	}
}

// startDemo starts the sites on loopback, and returns them by host.
func startDemo() (sites map[string]demoSite, stop func(), err error) {
	var servers []*httptest.Server
	stop = func() {
		for _, s := range servers {
			s.Close()
		}
	}
	sites = map[string]demoSite{}
	for _, site := range demoSites() {
		handler, err := site.handler()
		if err != nil {
			stop()
			return nil, nil, err
		}
		s := httptest.NewServer(handler)
		servers, sites[s.Listener.Addr().String()] = append(servers, s), site
	}
	return sites, stop, nil
}

// handler puts the site's limit and faults in front of its pages.
func (s demoSite) handler() (http.Handler, error) {
	// Like a real site it allows a small burst, since evenly spaced requests do
	// not arrive evenly: one is held up on its way, and the next is not.
	limit, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(s.perSecond), Burst: 3})
	if err != nil {
		return nil, err
	}
	content := s.content()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.queues:
			if limit.Wait(r.Context()) != nil {
				return
			}
			time.Sleep(50 * time.Millisecond) // what a page takes with no queue
		case !limit.Allow():
			if s.retryAfter != "" {
				w.Header().Set("Retry-After", s.retryAfter)
			}
			http.Error(w, "slow down", http.StatusTooManyRequests)
			return
		}
		content.ServeHTTP(w, r)
	}), nil
}

func (s demoSite) content() http.Handler {
	var asked sync.Map
	page := func(w http.ResponseWriter, n int) {
		if _, again := asked.LoadOrStore(n, true); s.flaky && !again && n%10 == 5 {
			http.Error(w, "try again", http.StatusBadGateway)
			return
		}
		fmt.Fprintf(w, `<!DOCTYPE html><title>Page %d</title>`, n)
		fmt.Fprint(w, `<a href="/#top">Home</a> <a href="/old-home">Old home</a> <a href="/admin/">Admin</a>`)
		for child := 20*n + 1; child <= 20*n+20 && child < s.pages; child++ {
			fmt.Fprintf(w, ` <a href="/page/%d">Page %[1]d</a>`, child)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/robots.txt", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "User-agent: *\nDisallow: /admin/\n")
		if s.statesLimit {
			fmt.Fprintf(w, "Crawl-delay: %g\n", 1/float64(s.perSecond))
		}
	})
	mux.Handle("/old-home", http.RedirectHandler("/", http.StatusMovedPermanently))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { page(w, 0) })
	mux.HandleFunc("/page/{n}", func(w http.ResponseWriter, r *http.Request) {
		if n, _ := strconv.Atoi(r.PathValue("n")); n >= 1 && n < s.pages {
			page(w, n)
		} else {
			http.NotFound(w, r)
		}
	})
	return mux
}
