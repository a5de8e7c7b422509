package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/examples/crawler/web"
)

// internet maps a host and path, or else a host, to its answer. Anything else is a 404.
type internet map[string]http.HandlerFunc

// noAnswer is the status by which a test site drops the connection.
const noAnswer = 999

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// crawl crawls w, in memory and on a fake clock, with the given command line.
// It returns each host's requests as "path@time", and the sum of the tallies.
func (w internet) crawl(t *testing.T, args string) (requests map[string]string, sum tally) {
	t.Helper()
	requests, hosts, _ := w.crawlHosts(t, args)
	return requests, total(hosts)
}

func (w internet) crawlHosts(t *testing.T, args string) (requests map[string]string, hosts []tally, took time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		o, urls := parseFlags(strings.Fields(args))
		o.rate, o.conns = cmp.Or(o.rate, sluice.PerSecond(1)), cmp.Or(o.conns, 1)
		for _, text := range urls {
			u, err := web.Resolve(&url.URL{}, text)
			require.NoError(t, err)
			o.seeds = append(o.seeds, u)
		}
		c, err := newCrawler(context.Background(), o, func(*url.URL) {})
		require.NoError(t, err)

		var mu sync.Mutex
		start := time.Now()
		requests = map[string]string{}
		c.client.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
			assert.Equal(t, "sluice-crawler/1.0", r.UserAgent())
			mu.Lock()
			requests[r.Host] = strings.TrimSpace(fmt.Sprintf("%s %s@%v", requests[r.Host], r.URL.Path, time.Since(start)))
			mu.Unlock()
			answer, rec := w[r.Host+r.URL.Path], httptest.NewRecorder()
			if answer == nil {
				answer = w[r.Host]
			}
			if answer == nil {
				answer = http.NotFound
			}
			answer(rec, r)
			if rec.Code == noAnswer {
				return nil, errors.New("connection refused")
			}
			return rec.Result(), r.Context().Err()
		})
		require.NoError(t, c.crawl(context.Background()))
		hosts, took = c.tallies(), time.Since(start)
		sum := total(hosts)
		assert.Equal(t, sum.found, sum.pages+len(sum.failures), "every page is accounted for")
	})
	return requests, hosts, took
}

func text(s string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, s) }
}

func links(to ...string) http.HandlerFunc {
	return text(`<html><a href="` + strings.Join(to, `"><a href="`) + `">`)
}

func movedTo(to string) http.HandlerFunc {
	return http.RedirectHandler(to, http.StatusFound).ServeHTTP
}

// refuses answers with code so many times, and then with a page.
func refuses(times, code int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if times--; times >= 0 {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(code)
		}
	}
}

// after adds a Retry-After to an answer.
func after(seconds string, answer http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", seconds)
		answer(w, r)
	}
}

func hangs(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestTimelineOfOneHost(t *testing.T) {
	const robotsFirst = "/robots.txt@0s "
	for _, tc := range []struct {
		name, flags string
		internet    internet
		requests    string
		failures    []string
	}{{
		name:     "each page once, on its own host",
		internet: internet{"a/": links("/x", "/x#y", "http://b/", "/gone"), "a/x": links("/", "HTTP://A:80/x")},
		requests: robotsFirst + "/@1s /x@2s /gone@3s",
		failures: []string{"http://a/gone: 404 Not Found"},
	}, {
		name:     "Crawl-delay and Disallow",
		internet: internet{"a/robots.txt": text("User-agent: *\nCrawl-delay: 2.5\nDisallow: /no"), "a/": links("/no", "/x"), "a/x": links()},
		requests: robotsFirst + "/@2.5s /x@5s",
	}, {
		name: "Crawl-delay counts from the request for a slow robots.txt",
		internet: internet{"a/": links("/x"), "a/x": links(), "a/robots.txt": func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(2 * time.Second)
			fmt.Fprint(w, "User-agent: *\nCrawl-delay: 10")
		}},
		requests: robotsFirst + "/@10s /x@20s",
	}, {
		name:     "Crawl-delay never speeds up",
		internet: internet{"a/robots.txt": text("User-agent: *\nCrawl-delay: 0.1"), "a/": links()},
		requests: robotsFirst + "/@1s",
	}, {
		name:     "huge Crawl-delay",
		internet: internet{"a/robots.txt": text("User-agent: *\nCrawl-delay: 86400")},
		requests: "/robots.txt@0s",
		failures: []string{"http://a/: gave up on the host: its Crawl-delay of 24h0m0s is over 10m0s"},
	}, {
		name:     "forbidden start",
		internet: internet{"a/robots.txt": movedTo("/r"), "a/r": text("User-agent: *\nDisallow: /")},
		requests: robotsFirst + "/r@1s",
		failures: []string{"http://a/: forbidden by robots.txt"},
	}, {
		name:     "unreadable robots.txt allows nothing",
		internet: internet{"a/robots.txt": text("U\x00s\x00"), "a/": links()},
		requests: "/robots.txt@0s",
		failures: []string{"http://a/: robots.txt: " + web.ErrNotText.Error()},
	}, {
		name:     "each scheme has its robots.txt, and both share the pace",
		internet: internet{"a/": links("https://a/x"), "a/x": text("")},
		requests: robotsFirst + "/@1s /robots.txt@2s /x@3s",
	}, {
		name: "redirects are paced, and obey robots.txt", flags: "-pages 3",
		internet: internet{
			"a/robots.txt": text("User-agent: *\nDisallow: /no"), "a/": movedTo("/d/"),
			"a/d/": links("x", "y"), "a/d/x": movedTo("/no"), "a/d/y": movedTo("http://b/"),
		},
		requests: robotsFirst + "/@1s /d/@2s /d/x@3s /d/y@4s",
	}, {
		name:     "start redirects away",
		internet: internet{"a/": movedTo("http://b/")},
		requests: robotsFirst + "/@1s",
		failures: []string{"http://a/: redirects to http://b/, a host that was not given"},
	}, {
		name:     "redirect loop",
		internet: internet{"a/": movedTo("/x"), "a/x": movedTo("/")},
		requests: robotsFirst + "/@1s /x@2s",
		failures: []string{"http://a/x: redirect loop"},
	}, {
		name:     "endless redirects",
		internet: internet{"a/": func(w http.ResponseWriter, r *http.Request) { movedTo("/?x"+r.URL.RawQuery)(w, r) }},
		requests: robotsFirst + "/@1s /@2s /@3s /@4s /@5s /@6s",
		failures: []string{"http://a/?xxxxx: over 5 redirects"},
	}, {
		name:     "a bare 429 pauses the host",
		internet: internet{"a/": refuses(2, 429, "")},
		requests: robotsFirst + "/@1s /@3s /@7s",
	}, {
		name:     "the last refusal is obeyed too",
		internet: internet{"a/": links("/x", "/y"), "a/x": refuses(3, 429, "10"), "a/y": links()},
		requests: robotsFirst + "/@1s /x@2s /x@12s /x@22s /y@32s",
		failures: []string{"http://a/x: sluice: gave up after 3 attempts: retry after 10s: 429 Too Many Requests"},
	}, {
		name:     "a 503 with Retry-After pauses the host",
		internet: internet{"a/": links("/x", "/y"), "a/x": refuses(1, 503, "5"), "a/y": links()},
		requests: robotsFirst + "/@1s /x@2s /x@7s /y@8s",
	}, {
		name:     "so does a 403",
		internet: internet{"a/": refuses(1, 403, "5")},
		requests: robotsFirst + "/@1s /@6s",
	}, {
		name:     "and a redirect",
		internet: internet{"a/": after("5", movedTo("/x")), "a/x": after("3600", movedTo("/y"))},
		requests: robotsFirst + "/@1s /x@6s",
		failures: []string{"http://a/y: gave up on the host: its Retry-After of 1h0m0s is over 10m0s"},
	}, {
		name: "a page that fails holds up no other", flags: "-rate 2/s",
		internet: internet{"a/": links("/x", "/y", "/z", "/w"), "a/x": refuses(1, 503, ""), "a": links(), "a/robots.txt": text("")},
		requests: robotsFirst + "/@500ms /x@1s /y@1.5s /z@2s /x@2.5s /w@3s",
	}, {
		name: "robots.txt is tried again", flags: "-rate 1/2s",
		internet: internet{"a/robots.txt": refuses(1, noAnswer, ""), "a/": links()},
		requests: robotsFirst + "/robots.txt@2s /@4s",
	}, {
		name: "a robots.txt that stays broken allows nothing", flags: "-rate 1/5s",
		internet: internet{"a/robots.txt": refuses(3, 500, ""), "a/": links()},
		requests: robotsFirst + "/robots.txt@5s /robots.txt@10s",
		failures: []string{"http://a/: robots.txt: sluice: gave up after 3 attempts: 500 Internal Server Error"},
	}, {
		name: "nofollow in a header",
		internet: internet{"a/": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Robots-Tag", "nofollow")
			links("/x")(w, r)
		}},
		requests: robotsFirst + "/@1s",
	}, {
		name:     "huge Retry-After",
		internet: internet{"a/": links("/x", "/y"), "a/x": refuses(1, 429, "3600")},
		requests: robotsFirst + "/@1s /x@2s",
		failures: []string{
			"http://a/x: sluice: gave up on a pause over MaxPause (10m0s): retry after 1h0m0s: 429 Too Many Requests",
			"http://a/y: gave up on the host: its Retry-After of 1h0m0s is over 10m0s",
		},
	}, {
		name: "cap on pages", flags: "-pages 2",
		internet: internet{"a/": links("/x", "/y"), "a/x": links("/z")},
		requests: robotsFirst + "/@1s /x@2s",
	}, {
		name: "cap on depth", flags: "-depth 1",
		internet: internet{"a/": links("/x"), "a/x": links("/y")},
		requests: robotsFirst + "/@1s /x@2s",
	}, {
		name: "cap on the body", flags: "-body 25",
		internet: internet{"a/": links("/x", "/y"), "a/x": text("plain text, of any length: <a href=/z>")},
		requests: robotsFirst + "/@1s /x@2s",
		failures: []string{"http://a/: read only the first 25 bytes (-body)"},
	}} {
		t.Run(tc.name, func(t *testing.T) {
			requests, sum := tc.internet.crawl(t, tc.flags+" -adapt=false http://a")
			assert.Equal(t, map[string]string{"a": tc.requests}, requests)
			assert.Equal(t, tc.failures, sum.failures)
			assert.Equal(t, tc.name == "cap on pages", sum.overPages)
			assert.Equal(t, tc.name == "cap on depth", sum.overDepth)
		})
	}
}

func TestNoHostHoldsUpAnother(t *testing.T) {
	requests, sum := internet{
		"dead/robots.txt": hangs,
		"slow/":           links("/x", "/y"), "slow/x": hangs, "slow/y": links(),
		"busy/": links("/x", "/y"), "busy/x": refuses(1, 429, "7"), "busy/y": links(),
		"good/": links("/x", "/y"), "good/x": links("/z"), "good/y": links(), "good/z": links(),
	}.crawl(t, "-adapt=false http://dead http://slow http://busy http://good")
	assert.Equal(t, "/robots.txt@0s /@1s /x@2s /x@9s /y@10s", requests["busy"])
	assert.Equal(t, "/robots.txt@0s /@1s /x@2s /y@3s /z@4s", requests["good"])
	assert.Contains(t, requests["slow"], "/robots.txt@0s /@1s /x@2s /y@12s /x@13")
	assert.Equal(t, 1, sum.refused)
	require.Len(t, sum.failures, 2)
	assert.Contains(t, sum.failures[0], "http://dead/: robots.txt: ")
	assert.Contains(t, sum.failures[1], "http://slow/x: ")
}

// index links to so many pages, named by number.
func index(pages int) http.HandlerFunc {
	var to []string
	for i := range pages {
		to = append(to, "/"+strconv.Itoa(i))
	}
	return links(to...)
}

func TestHostThatDiesIsGivenUpAndTheRestGoOn(t *testing.T) {
	for _, code := range []int{noAnswer, http.StatusBadGateway, http.StatusTooManyRequests} {
		_, hosts, took := internet{
			"dead/robots.txt": text(""), "dead/": index(4000), "dead": refuses(1e6, code, ""),
			"good/robots.txt": text(""), "good/": index(100), "good": links(),
		}.crawlHosts(t, "-pages 5000 http://dead http://good")
		dead, good := hosts[0], hosts[1]
		assert.Equal(t, 101, good.pages, code)
		assert.Less(t, dead.requests, 50, code)
		assert.Less(t, took, 30*time.Minute, "its pages must not wait for their turns to fail")
		require.Len(t, dead.failures, 4000, code)
		assert.Contains(t, dead.failures[3999], "gave up on the host: 5 pages in a row failed", code)
	}
}

func TestBrokenPagesDoNotEndAHost(t *testing.T) {
	for name, broken := range map[string]func(page int) int{
		"a run of 500s":  func(page int) int { return map[bool]int{true: 500}[page < 20] },
		"scattered 502s": func(page int) int { return map[bool]int{true: 502}[page%2 == 0] },
	} {
		_, sum := internet{"a/robots.txt": text(""), "a/": index(40), "a": func(w http.ResponseWriter, r *http.Request) {
			page, _ := strconv.Atoi(r.URL.Path[1:])
			w.WriteHeader(cmp.Or(broken(page), http.StatusOK))
		}}.crawl(t, "http://a")
		assert.Equal(t, 21, sum.pages, name)
	}
}

func TestDemoCrawlsEveryPageInAboutTenSeconds(t *testing.T) {
	for _, site := range demoSites() {
		h, took := crawlDemo(t, site)
		assert.Equal(t, site.pages, h.pages, site.about)
		assert.Less(t, took, 12*time.Second, site.about)
	}
}

func crawlDemo(t *testing.T, site demoSite) (tally, time.Duration) {
	handler := sync.OnceValues(site.handler) // inside the bubble
	_, hosts, took := internet{"a": func(w http.ResponseWriter, r *http.Request) {
		h, _ := handler()
		h.ServeHTTP(w, r)
	}}.crawlHosts(t, "-rate 100/s -conns 8 -pages 10000 http://a")
	return hosts[0], took
}

func TestDemoSitesLimitsAreFound(t *testing.T) {
	for _, site := range demoSites() {
		site.pages = 60 * site.perSecond
		h, _ := crawlDemo(t, site)
		limit := float64(site.perSecond)
		assert.Equal(t, site.pages, h.pages, site.about)
		assert.InEpsilon(t, limit, h.allowed, 0.3, site.about)
		assert.Greater(t, float64(h.requests-h.refused)/h.last.Sub(h.first).Seconds(), 0.75*limit, site.about)
		assert.Less(t, h.refused, h.requests/20, site.about)
		assert.Equal(t, site.flaky, h.retries > h.refused, site.about)
		if site.statesLimit {
			assert.Zero(t, h.refused, site.about)
		}
	}
}
