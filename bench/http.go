package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-chi/httprate"
	golimiter "github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
)

func httpTables() []table {
	return []table{middlewareTable(), ruleCountTable(), transportTable()}
}

// A guard wraps a handler in a limit of so many requests an hour for each client.
type guard func(quota int, next http.Handler) (h http.Handler, stop func())

func guardWith(rules []httplimit.Rule, next http.Handler, trusted ...netip.Prefix) (http.Handler, func()) {
	m := must(httplimit.New(httplimit.Config{Rules: rules, TrustedProxies: trusted}))
	return m.Wrap(next), m.Close
}

func hourly(quota int) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(quota)}
}

func sluiceGuard(trusted ...netip.Prefix) guard {
	return func(quota int, next http.Handler) (http.Handler, func()) {
		return guardWith([]httplimit.Rule{{Name: "api", Limit: hourly(quota)}}, next, trusted...)
	}
}

func peerAddress(r *http.Request) (string, error) {
	ip, _, err := net.SplitHostPort(r.RemoteAddr)
	return httprate.CanonicalizeIP(ip), err
}

func forwardedFor(r *http.Request) (string, error) {
	return httprate.CanonicalizeIP(r.Header.Get("X-Forwarded-For")), nil
}

func httprateGuard(key httprate.KeyFunc) guard {
	return func(quota int, next http.Handler) (http.Handler, func()) {
		return httprate.LimitBy(quota, time.Hour, key)(next), nil
	}
}

func goLimiterGuard(headers ...string) guard {
	return func(quota int, next http.Handler) (http.Handler, func()) {
		store := must(memorystore.New(&memorystore.Config{Tokens: uint64(quota), Interval: time.Hour}))
		stop := func() { check(store.Close(context.Background())) }
		return must(golimiter.NewMiddleware(store, golimiter.IPKeyFunc(headers...))).Handle(next), stop
	}
}

// balancer is the network that requests come from. Trusted, it forwards one client.
func balancer() netip.Prefix { return netip.MustParsePrefix("10.0.0.0/8") }

// sink is a ResponseWriter that costs next to nothing.
type sink http.Header

func (s sink) Header() http.Header             { return http.Header(s) }
func (sink) WriteHeader(int)                   {}
func (sink) Write(b []byte) (int, error)       { return len(b), nil }
func (sink) WriteString(s string) (int, error) { return len(s), nil }

// requests sends requests from each client in turn, all admitted or all refused.
func requests(wrap guard, clients int, admitted bool) workload {
	return func() (func(int), func()) {
		quota, served := 1, 0
		if admitted {
			quota = 1 << 30
		}
		h, stop := wrap(quota, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
		peers := make([]string, clients)
		for i := range peers {
			peers[i] = fmt.Sprintf("10.%d.%d.%d:50000", i>>16, i>>8&255, i&255)
		}
		w, r, next := sink{}, httptest.NewRequest(http.MethodGet, "/v1/acme/things0/42?v=0", nil), 0
		r.Header.Set("X-Tenant", "tenant0")
		r.Header.Set("X-Flag0", "on")
		r.Header.Set("X-Forwarded-For", "192.0.2.1")
		send := func(n int) {
			for served = 0; n > 0; n-- {
				if r.RemoteAddr, next = peers[next], next+1; next == clients {
					next = 0
				}
				clear(w)
				h.ServeHTTP(w, r)
			}
		}
		send(clients)
		return func(n int) {
			// httprate's count starts to fade when the hour turns, so allow it one each.
			if send(n); admitted && served != n || !admitted && served > clients {
				panic(fmt.Sprintf("%d of %d requests were served", served, n))
			}
		}, stop
	}
}

func middlewareRows() (rows []row) {
	for _, verdict := range []string{"admitted", "refused"} {
		for _, clients := range []int{1, 100_000} {
			load := func(g guard) probe { return requests(g, clients, verdict == "admitted") }
			rows = append(rows, row{label: verdict + ", " + counted(clients, "client"), entries: []entry{
				ours("httplimit", load(sluiceGuard())), peer("httprate", load(httprateGuard(peerAddress))), peer("go-limiter", load(goLimiterGuard())),
			}})
		}
	}
	load := func(g guard) probe { return requests(g, 1, true) }
	return append(rows, row{label: "admitted, behind a proxy", entries: []entry{
		ours("httplimit", load(sluiceGuard(balancer()))),
		peer("httprate", load(httprateGuard(forwardedFor))), peer("go-limiter", load(goLimiterGuard("X-Forwarded-For"))),
	}})
}

func middlewareTable() table {
	return table{
		name:  "middleware",
		title: "Cost of the HTTP middleware",
		about: "One request through one limit keyed by the client's address, with its headers and any 429, and no network. " +
			"httplimit uses a sliding window, as a rule file does by default. httprate is `LimitBy` on the canonical peer " +
			"address; go-limiter is its `httplimit` on `memorystore`. Behind a proxy the peers believe X-Forwarded-For as it " +
			"comes, while httplimit checks who sent it.",
		unit: nanoseconds(), goal: leadBy(2), chart: true,
		rows: middlewareRows(),
	}
}

const literalPath = "match: GET /v1/acme/things%d/42"

// fileGuard loads n rules, made by putting 0 to n-1 in one YAML field.
func fileGuard(field string, trusted ...netip.Prefix) func(n int) guard {
	return func(n int) guard {
		return func(quota int, next http.Handler) (http.Handler, func()) {
			var text strings.Builder
			for i := range n {
				fmt.Fprintf(&text, "- name: r%d\n  rate: %d/hour\n  %s\n", i, quota, fmt.Sprintf(field, i))
			}
			dir := must(os.MkdirTemp("", "rules"))
			defer os.RemoveAll(dir)
			path := filepath.Join(dir, "rules.yaml")
			check(os.WriteFile(path, []byte("rules:\n"+text.String()), 0o600))
			return guardWith(must(rulefile.Load(path)), next, trusted...)
		}
	}
}

func funcGuard(n int) guard {
	return func(quota int, next http.Handler) (http.Handler, func()) {
		rules := make([]httplimit.Rule, n)
		for i := range rules {
			path := fmt.Sprintf("/v1/acme/things%d/42", i)
			rules[i] = httplimit.Rule{Name: path, Limit: hourly(quota), Match: func(r *http.Request) bool { return r.URL.Path == path }}
		}
		return guardWith(rules, next)
	}
}

func ruleCountTable() table {
	compare := func(label string, rules func(n int) guard) row {
		return row{label: label, entries: []entry{
			ours("100 rules", requests(rules(100), 1, true)), baseline("1 rule", requests(rules(1), 1, true)),
		}}
	}
	return table{
		name:  "middleware-rules",
		title: "Cost of rules that do not match",
		brief: true,
		about: "One admitted request, which matches one rule. Patterns and a file's `when` are indexed; a `Match` function is tried for each request.",
		unit:  nanoseconds(), goal: scalesWithin(3),
		rows: []row{
			compare("file, literal paths", fileGuard(literalPath)),
			compare("file, wildcards", fileGuard("match: GET /v1/{tenant}/things%d/{id}")),
			compare("file, behind a proxy", fileGuard(literalPath, balancer())),
			compare("file, `when` on a header", fileGuard("when: {header:X-Tenant: tenant%d}")),
			compare("file, `when` on different headers", fileGuard("when: {header:X-Flag%d: on}")),
			compare("file, `when` on the query, under one match", fileGuard("match: /v1/\n  when: {header:X-Flag0: on, query:v: %d}")),
			compare("file, `when` on the address", fileGuard("when: {ip: 10.%d.0.0/16}")),
			compare("Match functions", funcGuard),
		},
	}
}
