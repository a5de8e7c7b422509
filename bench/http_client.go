package main

import (
	"fmt"
	"net/http"
	"sync"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

// A limit so loose that no request waits.
const looseRate = 1 << 30

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// A pacedClient puts a limit for each host before base.
type pacedClient func(base http.RoundTripper) (t http.RoundTripper, stop func())

func sluiceClient(base http.RoundTripper) (http.RoundTripper, func()) {
	t := must(httplimit.NewTransport(httplimit.TransportConfig{
		Base:  base,
		Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(looseRate), Burst: looseRate},
	}))
	return t, t.Close
}

func xtimeClient(base http.RoundTripper) (http.RoundTripper, func()) {
	var mu sync.Mutex
	limiters := map[string]*rate.Limiter{}
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		mu.Lock()
		l := limiters[r.URL.Host]
		if l == nil {
			l = rate.NewLimiter(looseRate, looseRate)
			limiters[r.URL.Host] = l
		}
		mu.Unlock()
		if err := l.Wait(r.Context()); err != nil {
			return nil, err
		}
		return base.RoundTrip(r)
	}), nil
}

func roundTrips(open pacedClient, hosts int, header http.Header) workload {
	return func() (func(int), func()) {
		ok := &http.Response{StatusCode: http.StatusOK, Header: header, Body: http.NoBody}
		t, stop := open(roundTripper(func(*http.Request) (*http.Response, error) { return ok, nil }))
		gets := make([]*http.Request, hosts)
		for i := range gets {
			gets[i] = must(http.NewRequest(http.MethodGet, fmt.Sprintf("https://host%d.example.com/", i), nil))
		}
		return func(n int) {
			for i := range n {
				must(t.RoundTrip(gets[i%hosts]))
			}
		}, stop
	}
}

func transportTable() table {
	t := table{
		name:  "transport",
		title: "Cost of the paced HTTP client",
		brief: true,
		about: "One request that need not wait, with no network. The peer is the usual hand-made RoundTripper: a map from host to " +
			"an x/time `rate.Limiter`. It never forgets a host, and reads no response. About half of the Transport's time " +
			"goes to a copy of the request with an httptrace hook, by which it learns of a slow dial.",
		unit: nanoseconds(), goal: atMost(1000),
	}
	add := func(label string, hosts int, header http.Header) {
		t.rows = append(t.rows, row{label: label, entries: []entry{
			ours("Transport", roundTrips(sluiceClient, hosts, header)), peer("x/time", roundTrips(xtimeClient, hosts, header)),
		}})
	}
	add("1 host", 1, nil)
	add("10,000 hosts", 10_000, nil)
	add("1 host that says what is left", 1, http.Header{
		"Content-Type": {"application/json"}, "Content-Length": {"2"}, "Cache-Control": {"no-store"},
		"X-Ratelimit-Limit": {"5000"}, "X-Ratelimit-Remaining": {"4999"}, "X-Ratelimit-Reset": {"60"},
	})
	return t
}
