package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	golimiter "github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/httplimit"
)

// sink is a ResponseWriter that costs next to nothing.
type sink http.Header

func (s sink) Header() http.Header             { return http.Header(s) }
func (sink) WriteHeader(int)                   {}
func (sink) Write(b []byte) (int, error)       { return len(b), nil }
func (sink) WriteString(s string) (int, error) { return len(s), nil }

// BenchmarkMiddleware is a request through an hourly limit on the client's address, with its
// headers and any 429, and no network.
func BenchmarkMiddleware(b *testing.B) {
	for _, c := range []struct {
		name           string
		clients, limit int
	}{{"admits/clients=1", 1, plenty}, {"admits/clients=100000", 100_000, plenty}, {"refuses/clients=1", 1, 1}} {
		b.Run(c.name+"/by=sluice", func(b *testing.B) {
			limit := sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(c.limit)}
			m := kit.Must(httplimit.New(httplimit.Config{Rules: []httplimit.Rule{{Name: "api", Limit: limit}}}))
			defer m.Close()
			serveInTurn(b, c.clients, c.limit, m.Wrap)
		})
		b.Run(c.name+"/by=httprate", func(b *testing.B) {
			serveInTurn(b, c.clients, c.limit, httprate.LimitBy(c.limit, time.Hour, func(r *http.Request) (string, error) {
				ip, _, err := net.SplitHostPort(r.RemoteAddr)
				return httprate.CanonicalizeIP(ip), err
			}))
		})
		b.Run(c.name+"/by=go-limiter", func(b *testing.B) {
			store := kit.Must(memorystore.New(&memorystore.Config{Tokens: uint64(c.limit), Interval: time.Hour}))
			defer store.Close(context.Background())
			serveInTurn(b, c.clients, c.limit, kit.Must(golimiter.NewMiddleware(store, golimiter.IPKeyFunc())).Handle)
		})
	}
}

// serveInTurn times requests from each client in turn, once the limiter has seen them all.
func serveInTurn(b *testing.B, clients, limit int, wrap func(http.Handler) http.Handler) {
	var sent, served int
	handler := wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
	addresses := make([]string, clients)
	for i := range addresses {
		addresses[i] = address(i) + ":50000"
	}
	w, r := sink{}, httptest.NewRequest(http.MethodGet, "/v1/things/42", nil)
	send := func() {
		clear(w)
		r.RemoteAddr = addresses[sent%clients]
		handler.ServeHTTP(w, r)
		sent++
	}
	for range clients {
		send()
	}
	for b.Loop() {
		send()
	}
	// httprate's count starts to fade when the hour turns, so it may admit one more.
	if want := min(sent, clients*limit); served < want || served > want+clients {
		b.Fatalf("%d of %d requests were served", served, sent)
	}
}
