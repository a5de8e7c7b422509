package main

import (
	"context"
	"fmt"
	"io"
	"net"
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

// With robots.txt, one page fits in a site's burst, so no timing can get it refused.
func TestWithNoURLItCrawlsItsOwnSites(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(context.Background(), []string{"-pages", "1", "-timeout", "1m"}, &out, io.Discard))
	for _, site := range demoSites() {
		assert.Regexp(t, fmt.Sprintf(`:\d+ +1 +0 +0 +0( +[\d.]+/s){3} +%d\.00/s +%s\n`, site.perSecond, site.about), out.String())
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

// onSite runs a test in a bubble, in which every connection leads to h.
func onSite(t *testing.T, h http.Handler, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		listener, server, saved := make(pipes), &http.Server{Handler: h}, http.DefaultTransport
		go server.Serve(listener) //nolint:errcheck // it ends with Close
		defer server.Close()
		defer func() { http.DefaultTransport = saved }()
		http.DefaultTransport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			listener <- far
			return near, nil
		}}
		test(t)
	})
}

// pipes is a Listener in memory, which a bubble can wait on.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestPagesAndFailuresAreListed(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/{$}", links("/gone", "/cut"))
	mux.HandleFunc("/cut", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "1000")
		links()(w, r)
	})
	onSite(t, mux, func(t *testing.T) {
		var out strings.Builder
		err := run(context.Background(), []string{"-list", "http://a"}, &out, io.Discard)
		require.EqualError(t, err, "2 of 3 pages failed")
		assert.Contains(t, out.String(), "http://a/\nhost ")
		assert.Contains(t, out.String(), "failed: http://a/gone: 404 Not Found\nfailed: http://a/cut: sluice: gave up after 3 attempts: unexpected EOF\n")
	})
}

func TestInterruptLetsTheRequestUnderWayFinish(t *testing.T) {
	onSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/robots.txt" {
			time.Sleep(5 * time.Second)
			links("/x", "/y")(w, r)
		}
	}), func(t *testing.T) {
		ctx, interrupt := context.WithCancel(context.Background())
		time.AfterFunc(2*time.Second, interrupt)
		var out strings.Builder
		err := run(ctx, []string{"http://a"}, &out, io.Discard)
		require.EqualError(t, err, "stopped with 2 of 3 pages to go: context canceled")
		assert.Regexp(t, ` 1 +0 +0 +0 +1\.00/s `, out.String(), "one page, no failure, and the default rate")
	})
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
