package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var longName = strings.Repeat("n", 80) // its plain names fit in 100 bytes, and its hashed ones do not

var rules = `rules:
- {name: window, match: /0, key: header:K, rate: 5/day}
- {name: "a bucket", match: /1, key: header:K, rate: 1/day, burst: 5}
- {name: ` + longName + `, match: /2, key: header:K, rate: 5/day, algorithm: sliding-log}
- {name: both, match: /3, key: [ip, header:K], rate: 5/day}
`

func TestCountsOfTheFirstReleaseSurviveAndTheirSecretsDoNot(t *testing.T) {
	server := redistest.StartTCP(t)
	other := upgrade(t, "redis://"+server.Addr, server.Client())
	names := strings.Join(server.Admin.Keys(context.Background(), "*").Val(), " ")
	assert.NotContains(t, names, "secret")
	assert.Contains(t, names, "{window:ip:192.0.2.1}")
	assert.Contains(t, names, "{"+other+"}")
}

func TestCountsMoveAcrossTheSlotsOfACluster(t *testing.T) {
	cluster := redistest.StartCluster(t)
	upgrade(t, "redis://"+cluster[0].Addr, cluster.Client())
}

// upgrade uses three of five on counts named as the first release named them, runs
// the command, and finds two left. It returns a key that is not the middleware's.
func upgrade(t *testing.T, redisURL string, client redis.UniversalClient) (other string) {
	ctx, path := context.Background(), filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(rules), 0o600))
	loaded, err := rulefile.Load(path)
	require.NoError(t, err)
	store, err := redislimit.New(client, redislimit.Config{Prefix: "shop:", Timeout: 30e9})
	require.NoError(t, err)
	defer store.Close()
	spend := func(key string, limit sluice.Limit) int {
		d, err := store.Take(ctx, sluice.Claim{Key: key, Limit: limit, N: 3})
		require.NoError(t, err)
		return d.Remaining
	}

	keys := []string{"secret", "secret}", "secret:key:x", strings.Repeat("secret", 40), "global"}
	for _, key := range keys {
		for _, r := range loaded[:3] {
			spend(url.QueryEscape(r.Name)+":key:"+key, r.Limit)
		}
		spend("both:key:@192.0.2.1,"+url.QueryEscape(key), loaded[3].Limit)
	}
	others := []string{"window:ip:192.0.2.1", "jobs:key:7", strings.Repeat("job", 40)}
	for _, key := range others {
		spend(key, loaded[0].Limit)
	}

	limits, err := httplimit.New(httplimit.Config{Rules: loaded, Store: store, OnError: func(err error) { t.Error(err) }})
	require.NoError(t, err)
	defer limits.Close()
	for _, want := range []string{"1", "0"} { // a second run undoes nothing
		require.NoError(t, run(ctx, []string{"-redis", redisURL, "-prefix", "shop:", "-rules", path}, io.Discard))
		for _, key := range keys {
			for _, target := range []string{"/0", "/1", "/2", "/3"} {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
				r.Header.Set("K", key)
				limits.Wrap(http.NotFoundHandler()).ServeHTTP(w, r)
				assert.Equal(t, want, w.Header().Get("X-RateLimit-Remaining"), "%s %s", target, key)
			}
		}
	}
	for _, key := range others {
		assert.Equal(t, 2, spend(key, loaded[0].Limit), key)
	}
	return others[1]
}

func TestRulesCanBeNamedAndMustBe(t *testing.T) {
	ctx, server := context.Background(), miniredis.RunT(t)
	args := []string{"-redis", "redis://" + server.Addr()}
	require.ErrorContains(t, run(ctx, args, io.Discard), "names of the rules")
	require.ErrorContains(t, run(ctx, append(args, "api", "-prefix=x"), io.Discard), "flags come first")
	var out strings.Builder
	require.NoError(t, run(ctx, append(args, "api"), &out))
	assert.Equal(t, "moved 0 counts under \"sluice:\"\n", out.String())
}
