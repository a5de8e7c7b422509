package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// web maps a host and path to its answer. Anything else is a 404.
type web map[string]http.HandlerFunc

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// crawl crawls w, in memory and on a fake clock, with the given command line.
// It returns each host's requests as "path@time", and the sum of the tallies.
func (w web) crawl(t *testing.T, args string) (requests map[string]string, sum tally) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		o, urls := parseFlags(strings.Fields(args))
		o.rate = sluice.PerSecond(1)
		for _, text := range urls {
			u, err := resolve(&url.URL{}, text)
			require.NoError(t, err)
			o.seeds = append(o.seeds, u)
		}
		c, err := newCrawler(context.Background(), o, func(*url.URL) {})
		require.NoError(t, err)

		var mu sync.Mutex
		start := time.Now()
		requests = map[string]string{}
		c.client.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
			assert.Equal(t, testAgent, r.UserAgent())
			mu.Lock()
			requests[r.Host] = strings.TrimSpace(fmt.Sprintf("%s %s@%v", requests[r.Host], r.URL.Path, time.Since(start)))
			mu.Unlock()
			answer, rec := w[r.Host+r.URL.Path], httptest.NewRecorder()
			if answer == nil {
				answer = http.NotFound
			}
			answer(rec, r)
			return rec.Result(), r.Context().Err()
		})
		require.NoError(t, c.crawl(context.Background()))
		sum = total(c.tallies())
		assert.Equal(t, sum.found, sum.pages+len(sum.failures), "every page is accounted for")
	})
	return requests, sum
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

func hangs(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestTimelineOfOneHost(t *testing.T) {
	const robotsFirst = "/robots.txt@0s "
	for _, tc := range []struct {
		name, flags string
		web         web
		requests    string
		failures    []string
	}{{
		name:     "each page once, on its own host",
		web:      web{"a/": links("/x", "/x#y", "http://b/", "/gone"), "a/x": links("/", "HTTP://A:80/x")},
		requests: robotsFirst + "/@1s /x@2s /gone@3s",
		failures: []string{"http://a/gone: 404 Not Found"},
	}, {
		name:     "Crawl-delay and Disallow",
		web:      web{"a/robots.txt": text("User-agent: *\nCrawl-delay: 2.5\nDisallow: /no"), "a/": links("/no", "/x"), "a/x": links()},
		requests: robotsFirst + "/@2.5s /x@5s",
	}, {
		name: "Crawl-delay counts from the request for a slow robots.txt",
		web: web{"a/": links("/x"), "a/x": links(), "a/robots.txt": func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(2 * time.Second)
			fmt.Fprint(w, "User-agent: *\nCrawl-delay: 10")
		}},
		requests: robotsFirst + "/@10s /x@20s",
	}, {
		name:     "Crawl-delay never speeds up",
		web:      web{"a/robots.txt": text("User-agent: *\nCrawl-delay: 0.1"), "a/": links()},
		requests: robotsFirst + "/@1s",
	}, {
		name:     "huge Crawl-delay",
		web:      web{"a/robots.txt": text("User-agent: *\nCrawl-delay: 86400")},
		requests: "/robots.txt@0s",
		failures: []string{"http://a/: gave up on the host: its Crawl-delay of 24h0m0s is over 10m0s"},
	}, {
		name:     "forbidden start",
		web:      web{"a/robots.txt": movedTo("/r"), "a/r": text("User-agent: *\nDisallow: /")},
		requests: robotsFirst + "/r@1s",
		failures: []string{"http://a/: forbidden by robots.txt"},
	}, {
		name:     "broken robots.txt allows nothing",
		web:      web{"a/robots.txt": refuses(1, 500, ""), "a/": links()},
		requests: "/robots.txt@0s",
		failures: []string{"http://a/: robots.txt: 500 Internal Server Error"},
	}, {
		name:     "each scheme has its robots.txt, and both share the pace",
		web:      web{"a/": links("https://a/x"), "a/x": text("")},
		requests: robotsFirst + "/@1s /robots.txt@2s /x@3s",
	}, {
		name: "redirects are paced, and obey robots.txt", flags: "-pages 3",
		web: web{
			"a/robots.txt": text("User-agent: *\nDisallow: /no"), "a/": movedTo("/d/"),
			"a/d/": links("x", "y"), "a/d/x": movedTo("/no"), "a/d/y": movedTo("http://b/"),
		},
		requests: robotsFirst + "/@1s /d/@2s /d/x@3s /d/y@4s",
	}, {
		name:     "start redirects away",
		web:      web{"a/": movedTo("http://b/")},
		requests: robotsFirst + "/@1s",
		failures: []string{"http://a/: redirects to http://b/, a host that was not given"},
	}, {
		name:     "redirect loop",
		web:      web{"a/": movedTo("/x"), "a/x": movedTo("/")},
		requests: robotsFirst + "/@1s /x@2s",
		failures: []string{"http://a/x: redirect loop"},
	}, {
		name:     "endless redirects",
		web:      web{"a/": func(w http.ResponseWriter, r *http.Request) { movedTo("/?x"+r.URL.RawQuery)(w, r) }},
		requests: robotsFirst + "/@1s /@2s /@3s /@4s /@5s /@6s",
		failures: []string{"http://a/?xxxxx: over 5 redirects"},
	}, {
		name:     "503 with no Retry-After backs off",
		web:      web{"a/": refuses(2, 503, "")},
		requests: robotsFirst + "/@1s /@3s /@7s",
	}, {
		name:     "the last refusal is obeyed too",
		web:      web{"a/": links("/x", "/y"), "a/x": refuses(3, 429, "10"), "a/y": links()},
		requests: robotsFirst + "/@1s /x@2s /x@12s /x@22s /y@32s",
		failures: []string{"http://a/x: 429 Too Many Requests"},
	}, {
		name:     "huge Retry-After",
		web:      web{"a/": links("/x", "/y"), "a/x": refuses(1, 429, "3600")},
		requests: robotsFirst + "/@1s /x@2s",
		failures: []string{
			"http://a/x: gave up on the host: its Retry-After of 1h0m0s is over 10m0s",
			"http://a/y: gave up on the host: its Retry-After of 1h0m0s is over 10m0s",
		},
	}, {
		name: "cap on pages", flags: "-pages 2",
		web:      web{"a/": links("/x", "/y"), "a/x": links("/z")},
		requests: robotsFirst + "/@1s /x@2s",
	}, {
		name: "cap on depth", flags: "-depth 1",
		web:      web{"a/": links("/x"), "a/x": links("/y")},
		requests: robotsFirst + "/@1s /x@2s",
	}, {
		name: "cap on the body", flags: "-body 25",
		web:      web{"a/": links("/x", "/y"), "a/x": text("plain text, of any length: <a href=/z>")},
		requests: robotsFirst + "/@1s /x@2s",
		failures: []string{"http://a/: read only the first 25 bytes (-body)"},
	}} {
		t.Run(tc.name, func(t *testing.T) {
			requests, sum := tc.web.crawl(t, tc.flags+" http://a")
			assert.Equal(t, map[string]string{"a": tc.requests}, requests)
			assert.Equal(t, tc.failures, sum.failures)
			assert.Equal(t, tc.name == "cap on pages", sum.overPages)
			assert.Equal(t, tc.name == "cap on depth", sum.overDepth)
		})
	}
}

func TestNoHostHoldsUpAnother(t *testing.T) {
	requests, sum := web{
		"dead/robots.txt": hangs,
		"slow/":           links("/x", "/y"), "slow/x": hangs, "slow/y": links(),
		"busy/": links("/x", "/y"), "busy/x": refuses(1, 429, "7"), "busy/y": links(),
		"good/": links("/x", "/y"), "good/x": links("/z"), "good/y": links(), "good/z": links(),
	}.crawl(t, "http://dead http://slow http://busy http://good")
	assert.Equal(t, map[string]string{
		"dead": "/robots.txt@0s",
		"slow": "/robots.txt@0s /@1s /x@2s /y@12s",
		"busy": "/robots.txt@0s /@1s /x@2s /x@9s /y@10s",
		"good": "/robots.txt@0s /@1s /x@2s /y@3s /z@4s",
	}, requests)
	assert.Equal(t, 1, sum.refused)
	require.Len(t, sum.failures, 2)
	assert.Contains(t, sum.failures[0], "http://dead/: robots.txt: ")
	assert.Contains(t, sum.failures[1], "http://slow/x: ")
}
