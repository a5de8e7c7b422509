package redislimit_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
)

// Counts outlive the release that wrote them, so this test may be added to but not changed.
func TestFormatVersion1(t *testing.T) {
	t.Parallel()
	t.Run("Fake", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			client := newFake(t).client()
			readVersion1(t, client, newStore(t, client, redislimit.Config{}))
		})
	})
	t.Run("Server", func(t *testing.T) {
		server := redistest.Start(t)
		s, _ := clocked(t, server, server.Client())
		readVersion1(t, server.Admin, s)
	})
}

// readVersion1 needs a Store whose clock stands at the start of the year 2000.
func readVersion1(t *testing.T, client *redis.Client, s *redislimit.Store) {
	for _, command := range [][]any{
		{"SET", "sluice:v1:tb:{k}", "[4,30000000,946684800000000,10,60000000]"},
		{"SET", "sluice:v1:fw:60000000000:{k}", "[946684860000000,4]"},
		{"SET", "sluice:v1:sw:60000000000:{k}", "[946684810000000,1,946684850000000,3]"},
		{"ZADD", "sluice:v1:sl:60000000000:{k}", "946684810000000", "[946684810000000,1,4503599627370495]"},
		{"ZADD", "sluice:v1:sl:60000000000:{k}", "946684850000000", "[946684850000000,3,2]"}, // the total has wrapped
	} {
		require.NoError(t, client.Do(bg, command...).Err())
	}
	for a, want := range map[sluice.Algorithm]sluice.Decision{
		sluice.TokenBucket:   {Remaining: 6, RetryAfter: 3 * time.Second, ResetAfter: 21 * time.Second},
		sluice.FixedWindow:   {Remaining: 6, RetryAfter: time.Minute, ResetAfter: time.Minute},
		sluice.SlidingWindow: {Remaining: 6, RetryAfter: 10 * time.Second, ResetAfter: 50 * time.Second},
		sluice.SlidingLog:    {Remaining: 6, RetryAfter: 10 * time.Second, ResetAfter: 50 * time.Second},
	} {
		c := claim(a, "k", 10, time.Minute)
		c.N = 7
		assert.Equal(t, want, take(t, s, c), a)
		c.N = 1
		assert.Equal(t, 6, admitted(t, s, c, 7), a)
	}

	for key, name := range map[string]string{
		"user:1":                       "sluice:v1:tb:{user:1}",
		"":                             "sluice:v1:tb:{#e3b0c44298fc1c149afbf4c8996fb924}",
		strings.Repeat("a", 1_000_000): "sluice:v1:tb:{#cdc76e5c9914fb9281a1c7e284d73e67}",
		strings.Repeat("a", 100):       "sluice:v1:tb:{" + strings.Repeat("a", 100) + "}",
		strings.Repeat("a", 101):       "sluice:v1:tb:{#9d0793397991b57a99a07c6e6b4a92ba}",
		"#":                            "sluice:v1:tb:{#334359b90efed75da5f0ada1d5e6b256}",
		"a}":                           "sluice:v1:tb:{#0fa7ca4dfdeb7fefde235a0ce50ae59c}",
	} {
		require.NoError(t, client.Set(bg, name, "[4,0,946684800000000,10,60000000]", 0).Err())
		assert.Equal(t, 5, take(t, s, claim(sluice.TokenBucket, key, 10, time.Minute)).Remaining, name)
	}
}

// The file holds keys that the first release wrote, and then its decisions on them.
func TestCountsOfTheFirstReleaseAreReadWhole(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, _ := clocked(t, server, server.Client())
	file, err := os.ReadFile("testdata/release1/counts.jsonl")
	require.NoError(t, err)
	for text := range strings.Lines(string(file)) {
		var line struct {
			Command             []any
			Key                 string
			Algorithm, Quota, N int
			Per                 time.Duration
			Want                sluice.Decision
		}
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		if line.Command != nil {
			server.Do(line.Command...)
			continue
		}
		limit := storetest.Limit(sluice.Algorithm(line.Algorithm), line.Quota, line.Per)
		assert.Equal(t, line.Want, take(t, s, sluice.Claim{Key: line.Key, Limit: limit, N: line.N}), text)
	}
}
