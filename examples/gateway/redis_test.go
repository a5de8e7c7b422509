package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/testkit/redistest"
)

// together sends n requests at once, in turn to each gateway, and counts those with the status.
func together(n int, target, status string, gateways ...*process) int64 {
	var matched atomic.Int64
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if strings.HasPrefix(call("POST", gateways[i%len(gateways)].url+target, ""), status) {
				matched.Add(1)
			}
		})
	}
	wg.Wait()
	return matched.Load()
}

func TestTwoGatewaysCountFailedLoginsAndHoldRequestsOnOneRedis(t *testing.T) {
	server := redistest.StartTCP(t)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("wrong") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer upstream.Close()
	args := []string{"-upstream", upstream.URL, "-redis", "redis://" + server.Addr, "-redis-timeout", "30s", "-rules", file(t, `rules:
- {name: logins, match: /login, count: 4xx, rate: 5/h}
- {name: paced, match: /api, key: query:key, rate: 50/s, burst: 1, max_wait: 1min}
- {name: total, match: /api, key: query:key, rate: 30/h}`)}
	one, two := start(t, args...), start(t, args...)

	assert.Equal(t, 20, one.logins(10)+two.logins(10))
	assert.Equal(t, int64(5), together(20, "/login?wrong", "401", one, two))
	assert.Equal(t, int64(30), together(40, "/api?key=secret", "200", one, two))
	assert.NotContains(t, fmt.Sprint(server.Do("KEYS", "*").Val()), "secret")
}
