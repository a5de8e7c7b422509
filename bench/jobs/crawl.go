package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/pool"
)

const (
	crawlHosts = 20
	crawlPages = 41 // on each host
	crawlRate  = 20 // pages a second, for each host
	pageDelay  = 5 * time.Millisecond
)

// A crawler fetches every page of every host, which it learns of host by host.
type crawler func(fetch func(host int))

func crawlRows() {
	kit.Row("Crawl: time over the ideal", crawler(keyedCrawler).run(), crawler(goroutineForEachHost).run())
}

// run crawls servers on loopback, which refuse a request that is more than one too early.
func (crawl crawler) run() string {
	var served atomic.Int64
	sites := make([]*httptest.Server, crawlHosts)
	for i := range sites {
		limiter := rate.NewLimiter(crawlRate, 2)
		sites[i] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !limiter.Allow() {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			served.Add(1)
			time.Sleep(pageDelay)
		}))
		defer sites[i].Close()
	}
	start := time.Now()
	crawl(func(host int) { kit.Must(sites[host].Client().Get(sites[host].URL)).Body.Close() })
	const ideal = (crawlPages-1)*time.Second/crawlRate + pageDelay
	return fmt.Sprintf("%.2f×, %d pages missed", float64(time.Since(start))/float64(ideal), crawlHosts*crawlPages-served.Load())
}

func keyedCrawler(fetch func(host int)) {
	ctx := context.Background()
	p := kit.Must(pool.NewKeyed(ctx, pool.Config{Workers: 64}, pool.PerKey{Rate: sluice.PerSecond(crawlRate)},
		func(_ context.Context, host int) error {
			fetch(host)
			return nil
		}))
	for host := range crawlHosts {
		for range crawlPages {
			kit.Check(p.Submit(ctx, strconv.Itoa(host), host))
		}
	}
	kit.Check(p.Drain(ctx))
}

// goroutineForEachHost is the fastest way with x/time/rate, though it puts no bound on the work in flight.
func goroutineForEachHost(fetch func(host int)) {
	kit.Together(crawlHosts, func(host int) {
		limiter := rate.NewLimiter(crawlRate, 1)
		for range crawlPages {
			kit.Check(limiter.Wait(context.Background()))
			fetch(host)
		}
	})
}
