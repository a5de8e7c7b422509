package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/quota"
)

func ExampleMiddleware() {
	limits, err := httplimit.New(httplimit.Config{Rules: []httplimit.Rule{{
		Name:    "login",
		Pattern: "POST /login",
		Limit:   sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(2)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer limits.Close()
	handler := limits.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("POST", "/login", nil))
		fmt.Println(w.Code, "remaining:", w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 remaining: 1
	// 200 remaining: 0
	// 429 remaining: 0
}

// Paying clients get a looser limit.
func ExampleRule_limitFor() {
	account := func(r *http.Request) string { return r.Header.Get("X-Account") } // set by your authentication
	paying := map[string]bool{"ann": true}

	limits, err := httplimit.New(httplimit.Config{Rules: []httplimit.Rule{{
		Name:  "api",
		Key:   account,
		Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(10)},
		LimitFor: func(r *http.Request) sluice.Limit {
			if paying[account(r)] {
				return sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(50)}
			}
			return sluice.Limit{}
		},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer limits.Close()
	served := map[string]int{}
	handler := limits.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { served[account(r)]++ }))

	for range 100 {
		for _, name := range []string{"ann", "bob"} {
			r := httptest.NewRequest("GET", "/", nil)
			r.Header.Set("X-Account", name)
			handler.ServeHTTP(httptest.NewRecorder(), r)
		}
	}
	fmt.Println(served)
	// Output: map[ann:50 bob:10]
}

// Orders over the limit are accepted, and worked off later at an even pace.
func ExampleConfig_onRefuse() {
	later, err := leakyqueue.New[string](leakyqueue.Config{Rate: sluice.PerSecond(100), Capacity: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer later.Close()

	limits, err := httplimit.New(httplimit.Config{
		Rules: []httplimit.Rule{{Name: "orders", Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(1)}}},
		OnRefuse: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// Queue the order, not the request, which ends when this returns.
			if later.TryPush(r.FormValue("order")) != nil {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			w.Header().Del("Retry-After")
			w.WriteHeader(http.StatusAccepted)
		}),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer limits.Close()
	handler := limits.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, order := range []string{"a", "b", "c", "d"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("POST", "/?order="+order, nil))
		fmt.Println(order, w.Code)
	}
	go later.Drain(context.Background()) //nolint:errcheck // it fails only if its context ends
	for order := range later.Out() {
		fmt.Println("later:", order)
	}
	// Output:
	// a 200
	// b 202
	// c 202
	// d 429
	// later: b
	// later: c
}

func ExampleTransport() {
	refusals := make(chan int, 1)
	refusals <- http.StatusTooManyRequests
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case status := <-refusals:
			w.Header().Set("Retry-After-Ms", "20")
			w.WriteHeader(status)
		default:
		}
	}))
	defer server.Close()

	transport, err := httplimit.NewTransport(httplimit.TransportConfig{
		Limit:    sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(100), Burst: 5},
		Attempts: 3,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer transport.Close()
	client := &http.Client{Transport: transport, Timeout: time.Minute}

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleParseRetryAfter() {
	resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"90"}}}
	fmt.Println(httplimit.ParseRetryAfter(resp))
	// Output: 1m30s true
}

// Only wrong passwords count, for each address and user.
func ExampleRule_count() {
	limits, err := httplimit.New(httplimit.Config{Rules: []httplimit.Rule{{
		Name:  "failed-logins",
		Key:   func(r *http.Request) string { return httplimit.ClientKey(r) + " " + r.FormValue("user") },
		Count: func(status int) bool { return status == http.StatusUnauthorized },
		Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(2)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	defer limits.Close()
	login := limits.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("password") != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))

	var statuses []int
	for _, password := range []string{"right", "right", "right", "wrong", "wrong", "right"} {
		w := httptest.NewRecorder()
		login.ServeHTTP(w, httptest.NewRequest("POST", "/login?user=ann&password="+password, nil))
		statuses = append(statuses, w.Code)
	}
	fmt.Println(statuses)
	// Output: [200 200 200 401 401 429]
}

// Searches have a count of their own, so a refused one holds up nothing else.
func ExampleTransportConfig_key() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/search" {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	transport, err := httplimit.NewTransport(httplimit.TransportConfig{
		Limits: quota.MustParse("10/s, 300/min"),
		Key:    func(r *http.Request) string { return r.URL.Path },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer transport.Close()
	client := &http.Client{Transport: transport, Timeout: time.Minute}

	for _, path := range []string{"/search", "/search", "/repos"} {
		resp, err := client.Get(server.URL + path)
		if err != nil {
			fmt.Println(path, "not sent, past its deadline:", errors.Is(err, context.DeadlineExceeded))
			continue
		}
		resp.Body.Close()
		fmt.Println(path, resp.Status)
	}
	// Output:
	// /search 429 Too Many Requests
	// /search not sent, past its deadline: true
	// /repos 200 OK
}
