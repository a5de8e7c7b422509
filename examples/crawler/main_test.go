package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDemoCrawlsEveryPage(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(context.Background(), nil, &out, io.Discard))
	for _, site := range demoSites() {
		assert.Regexp(t, fmt.Sprintf(`:\d+ +%d +\d+ +\d+ +0( +[\d.]+/s){3} +%d\.00/s +%s\n`, site.pages, site.perSecond, site.about), out.String())
	}
}

func TestDemoSiteRefusesWhoeverIsTooFast(t *testing.T) {
	for gap, want := range map[time.Duration]int{0: 97, 80 * time.Millisecond: 18, 100 * time.Millisecond: 0} {
		synctest.Test(t, func(t *testing.T) {
			site, err := demoSite{perSecond: 10, pages: 1}.handler()
			require.NoError(t, err)
			refused := 0
			for range 100 {
				rec := httptest.NewRecorder()
				site.ServeHTTP(rec, httptest.NewRequest(http.MethodGet, "/", nil))
				if rec.Code == http.StatusTooManyRequests {
					refused++
				}
				time.Sleep(gap)
			}
			assert.Equal(t, want, refused, "a request every %v", gap)
		})
	}
}

func serve(t *testing.T, h http.Handler) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

func TestPagesAndFailuresAreListed(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.Handle("/{$}", links("/gone", "/cut"))
	mux.HandleFunc("/cut", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "1000")
		links()(w, r)
	})
	site := serve(t, mux)
	var out strings.Builder
	err := run(context.Background(), []string{"-list", "-rate", "100/s", site}, &out, io.Discard)
	require.EqualError(t, err, "2 of 3 pages failed")
	assert.Contains(t, out.String(), site+"/\nhost ")
	assert.Contains(t, out.String(), "failed: "+site+"/gone: 404 Not Found\nfailed: "+site+"/cut: sluice: gave up after 3 attempts: unexpected EOF\n")
}

func TestInterruptLetsTheRequestUnderWayFinish(t *testing.T) {
	ctx, interrupt := context.WithCancel(context.Background())
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/robots.txt" {
			interrupt()
			time.Sleep(50 * time.Millisecond)
			links("/x", "/y")(w, r)
		}
	}))
	var out strings.Builder
	err := run(ctx, []string{site}, &out, io.Discard)
	require.EqualError(t, err, "stopped with 2 of 3 pages to go: context canceled")
	assert.Regexp(t, ` 1 +0 +0 +0 +1\.00/s `, out.String(), "one page, no failure, and the default rate")
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"a.test":        "http:// or https://",
		"ftp://a.test/": "http:// or https://",
		"-pages 0":      "-pages",
		"-conns -1":     "-conns",
		"-rate 0/s":     "Rate",
	} {
		assert.ErrorContains(t, run(context.Background(), strings.Fields(args), io.Discard, io.Discard), want, args)
	}
}

func TestProgress(t *testing.T) {
	show := func(terminal bool, d time.Duration) string {
		var out strings.Builder
		synctest.Test(t, func(*testing.T) {
			done := make(chan struct{})
			time.AfterFunc(d, func() { close(done) })
			showProgress(&out, terminal, func() []tally { return []tally{{name: "a", pages: 1, found: 10}} }, done)
		})
		return out.String()
	}
	assert.Equal(t, "1s: 1 of 10 pages found so far, 0 failed\n", show(false, 1500*time.Millisecond))
	assert.Regexp(t, "\na +███ +1/10\n.*\r\x1b\\[2A\x1b\\[J$", show(true, 150*time.Millisecond))
}
