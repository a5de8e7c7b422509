package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// startDemo starts four sites on loopback, each five seconds' work at its own
// limit, and returns their URLs.
func startDemo() (urls []string, stop func(), err error) {
	var sites []http.Handler
	for _, perSecond := range []int{4, 10, 20, 40} {
		site, err := demoSite(perSecond, 5*perSecond-1)
		if err != nil {
			return nil, nil, err
		}
		sites = append(sites, site)
	}
	var servers []*httptest.Server
	for _, site := range sites {
		s := httptest.NewServer(site)
		servers, urls = append(servers, s), append(urls, s.URL)
	}
	return urls, func() {
		for _, s := range servers {
			s.Close()
		}
	}, nil
}

// demoSite serves a tree of pages, a redirect and a corner closed to crawlers.
// It states its limit as a Crawl-delay, and answers 429 to whoever exceeds it.
func demoSite(perSecond, pages int) (http.Handler, error) {
	// Like a real site it allows a small burst, since evenly spaced requests do
	// not arrive evenly: one is held up on its way, and the next is not.
	limit, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: 3})
	if err != nil {
		return nil, err
	}
	page := func(w http.ResponseWriter, n int) {
		fmt.Fprintf(w, `<!DOCTYPE html><title>Page %d</title>`, n)
		fmt.Fprint(w, `<a href="/#top">Home</a> <a href="/old-home">Old home</a> <a href="/admin/">Admin</a>`)
		for child := 20*n + 1; child <= 20*n+20 && child < pages; child++ {
			fmt.Fprintf(w, ` <a href="/page/%d">Page %[1]d</a>`, child)
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/robots.txt", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "User-agent: *\nDisallow: /admin/\nCrawl-delay: %g\n", 1/float64(perSecond))
	})
	mux.Handle("/old-home", http.RedirectHandler("/", http.StatusMovedPermanently))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { page(w, 0) })
	mux.HandleFunc("/page/{n}", func(w http.ResponseWriter, r *http.Request) {
		if n, _ := strconv.Atoi(r.PathValue("n")); n >= 1 && n < pages {
			page(w, n)
		} else {
			http.NotFound(w, r)
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !limit.Allow() {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "slow down", http.StatusTooManyRequests)
			return
		}
		mux.ServeHTTP(w, r)
	}), nil
}
