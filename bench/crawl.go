package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

const (
	crawlHosts   = 20
	crawlRate    = 20 // pages a second, for each host
	crawlWorkers = 64
	pageDelay    = 5 * time.Millisecond
)

// A crawler fetches each page of each host, which it learns of host by host.
type crawler func(pages int, fetch func(host, page int))

func crawlTables() []table {
	rows := []row{
		{label: "Time over the ideal", unit: unit{"×", lower}, goal: atMost(1.02)},
		{label: "Answers of 429", unit: count(), goal: atMost(0)},
		{label: "Pages lost", unit: count(), goal: atMost(0)},
	}
	addRun(rows, ours, "Keyed", crawler(keyedCrawler).run)
	addRun(rows, peer, "x/time, a goroutine for each host", crawler(perHostCrawler).run)
	var slow []float64
	addRun(rows, peer, "x/time, one queue", func(d time.Duration) []float64 {
		if slow == nil {
			slow = crawler(fifoCrawler).run(d)
		}
		return slow
	})
	return []table{{
		name:  "crawl",
		title: "A crawl of 20 hosts",
		brief: true,
		about: "Each host is a server on loopback that takes 5 ms over a page and answers 429 above 20/s, with one request of " +
			"tolerance. The URLs arrive host by host, and nothing is retried. The ideal is the time that one host's limit " +
			"demands. Keyed and the single queue have 64 workers; the single queue, being slow, runs once. A goroutine for " +
			"each host puts no bound on the work in flight.",
		rounds: 3,
		rows:   rows,
	}}
}

// run crawls for 20 times d, ideally, and returns the time over that ideal, the
// answers of 429 and the pages that no server served.
func (crawl crawler) run(d time.Duration) []float64 {
	const interval = time.Second / crawlRate
	pages := 1 + int(20*d/interval)
	var refused, served atomic.Int64
	sites := make([]*httptest.Server, crawlHosts)
	for i := range sites {
		sites[i] = policedSite(&served, &refused)
		defer sites[i].Close()
	}
	start := time.Now()
	crawl(pages, func(host, page int) {
		resp := must(sites[host].Client().Get(sites[host].URL + "/" + strconv.Itoa(page)))
		defer resp.Body.Close()
		must(io.Copy(io.Discard, resp.Body))
	})
	ideal := time.Duration(pages-1)*interval + pageDelay
	return []float64{
		float64(time.Since(start)) / float64(ideal),
		float64(refused.Load()),
		float64(int64(crawlHosts*pages) - served.Load()),
	}
}

// policedSite serves pages within crawlRate, and counts each page once.
func policedSite(served, refused *atomic.Int64) *httptest.Server {
	var mu sync.Mutex // also keeps the limiter's clock readings in order
	limit, seen := rate.NewLimiter(crawlRate, 2), make(map[string]bool)
	admit := func(path string) bool {
		mu.Lock()
		defer mu.Unlock()
		if !limit.Allow() {
			refused.Add(1)
			return false
		}
		if !seen[path] {
			seen[path] = true
			served.Add(1)
		}
		return true
	}
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !admit(r.URL.Path) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		time.Sleep(pageDelay)
		_, _ = io.WriteString(w, "<p>A page.</p>") // the client reports a broken answer
	}))
}

func keyedCrawler(pages int, fetch func(host, page int)) {
	ctx := context.Background()
	p := must(pool.NewKeyed(ctx, pool.Config{Workers: crawlWorkers}, pool.PerKey{Rate: sluice.PerSecond(crawlRate)},
		func(_ context.Context, i int) error {
			fetch(i/pages, i%pages)
			return nil
		}))
	for i := range crawlHosts * pages {
		check(p.Submit(ctx, strconv.Itoa(i/pages), i))
	}
	check(p.Drain(ctx))
}

func perHostCrawler(pages int, fetch func(host, page int)) {
	together(crawlHosts, func(host int) {
		limit := rate.NewLimiter(crawlRate, 1)
		for page := range pages {
			check(limit.Wait(context.Background()))
			fetch(host, page)
		}
	})
}

func fifoCrawler(pages int, fetch func(host, page int)) {
	limits := make([]*rate.Limiter, crawlHosts)
	for i := range limits {
		limits[i] = rate.NewLimiter(crawlRate, 1)
	}
	crew(channelCrew).each(crawlWorkers, crawlHosts*pages, func(i int) {
		check(limits[i/pages].Wait(context.Background()))
		fetch(i/pages, i%pages)
	})
}
