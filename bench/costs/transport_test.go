package main

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/quota"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// sluiceTransport has a plain limit, as most do, and so also spreads its requests.
func sluiceTransport(b *testing.B, base http.RoundTripper) *httplimit.Transport {
	t := kit.Must(httplimit.NewTransport(httplimit.TransportConfig{Base: base, Limits: quota.MustParse("100,000,000/s")}))
	b.Cleanup(t.Close)
	return t
}

// xtimeTransport is the usual hand-made one. It never forgets a host, and reads no response.
func xtimeTransport(base http.RoundTripper) http.RoundTripper {
	var mu sync.Mutex
	limiters := make(map[string]*rate.Limiter)
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		mu.Lock()
		limiter := limiters[r.URL.Host]
		if limiter == nil {
			limiter = rate.NewLimiter(1, plenty)
			limiters[r.URL.Host] = limiter
		}
		mu.Unlock()
		if err := limiter.Wait(r.Context()); err != nil {
			return nil, err
		}
		return base.RoundTrip(r)
	})
}

func noNetwork() http.RoundTripper {
	ok := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	return roundTripper(func(*http.Request) (*http.Response, error) { return ok, nil })
}

// visitHosts sends a request to each of n hosts, and returns those requests.
func visitHosts(t http.RoundTripper, n int) []*http.Request {
	requests := make([]*http.Request, n)
	for i := range requests {
		requests[i] = kit.Must(http.NewRequest(http.MethodGet, fmt.Sprintf("https://host%d.test/", i), nil))
		kit.Must(t.RoundTrip(requests[i]))
	}
	return requests
}

// BenchmarkTransport is a request that need not wait, with no network.
func BenchmarkTransport(b *testing.B) {
	for _, hosts := range []int{1, 10_000} {
		run := func(b *testing.B, t http.RoundTripper) {
			requests := visitHosts(t, hosts)
			for i := 0; b.Loop(); i++ {
				kit.Must(t.RoundTrip(requests[i%hosts]))
			}
		}
		b.Run(fmt.Sprintf("hosts=%d/by=sluice", hosts), func(b *testing.B) { run(b, sluiceTransport(b, noNetwork())) })
		b.Run(fmt.Sprintf("hosts=%d/by=xtime", hosts), func(b *testing.B) { run(b, xtimeTransport(noNetwork())) })
	}
}

// BenchmarkTransportOnLoopback gives the CPU time of a request through net/http, as a percentage of
// that with no limiter. The server is in this process, so its time is in both. Its responses may have
// a count, as GitHub's do. It runs on one core, since a second would spin while it waited for the first.
func BenchmarkTransportOnLoopback(b *testing.B) {
	b.Run("count=no", func(b *testing.B) { onLoopback(b, nil) })
	b.Run("count=yes", func(b *testing.B) {
		reset := fmt.Sprint(time.Now().Add(time.Hour).Unix())
		onLoopback(b, http.Header{"X-Ratelimit-Limit": {"5000"}, "X-Ratelimit-Remaining": {"4999"}, "X-Ratelimit-Reset": {reset}})
	})
}

func onLoopback(b *testing.B, header http.Header) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), header)
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	bare := server.Client().Transport
	getThrough := func(t http.RoundTripper) func() {
		client := http.Client{Transport: t}
		return func() {
			resp := kit.Must(client.Get(server.URL))
			kit.Must(io.Copy(io.Discard, resp.Body))
			resp.Body.Close()
		}
	}
	run := func(b *testing.B, paced http.RoundTripper) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		inTurns(b, "%-of-bare-CPU", kit.ProcessCPU, 200, getThrough(paced), getThrough(bare))
	}
	b.Run("by=sluice", func(b *testing.B) { run(b, sluiceTransport(b, bare)) })
	b.Run("by=xtime", func(b *testing.B) { run(b, xtimeTransport(bare)) })
}

func BenchmarkTransportStats(b *testing.B) {
	b.Run("hosts=100000/by=sluice", func(b *testing.B) {
		t := sluiceTransport(b, noNetwork())
		visitHosts(t, 100_000)
		for b.Loop() {
			t.Stats()
		}
	})
}
