package redislimit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/quota"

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

// replay plays a file that an earlier release made: the keys that it wrote, and then its decisions on them.
func replay(t *testing.T, path string) *redislimit.Store {
	server := redistest.Start(t)
	s, _ := clocked(t, server, server.Client())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	for text := range strings.Lines(string(file)) {
		var line struct {
			Command             []any
			Limits              string // and the Key, of a Quota that has room for seven more calls
			Key                 string
			Algorithm, Quota, N int
			Per                 time.Duration
			Want                sluice.Decision
		}
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		switch {
		case line.Command != nil:
			server.Do(line.Command...)
		case line.Limits != "":
			cost := quota.Cost{}
			if strings.Contains(line.Limits, "tokens") {
				cost["tokens"] = 100
			}
			d, err := newQuota(t, s, line.Limits, line.Limits).Peek(bg, cost)
			require.NoError(t, err)
			assert.Equal(t, 7, d.Remaining, text)
		default:
			limit := storetest.Limit(sluice.Algorithm(line.Algorithm), line.Quota, line.Per)
			assert.Equal(t, line.Want, take(t, s, sluice.Claim{Key: line.Key, Limit: limit, N: line.N}), text)
		}
	}
	return s
}

func TestCountsOfTheFirstReleaseAreReadWhole(t *testing.T) {
	t.Parallel()
	replay(t, "testdata/release1/counts.jsonl")
}

func TestCountsAndPauseOfTheSecondReleaseAreReadWhole(t *testing.T) {
	t.Parallel()
	q := newQuota(t, replay(t, "testdata/release2/counts.jsonl"), "paused", "10/hour")
	ctx, cancel := context.WithTimeout(bg, 5*time.Minute)
	defer cancel()
	require.ErrorContains(t, q.Wait(ctx), "paused for another 9m54")
}

// During an upgrade, each release must read what the other has just written.
func TestTheSecondReleasesScriptSharesALimit(t *testing.T) {
	t.Parallel()
	const size, per, margin = 20, time.Second, 50 * time.Millisecond
	source, err := os.ReadFile("testdata/release2/script.lua")
	require.NoError(t, err)
	server, script := redistest.Start(t), redis.NewScript(withClock+string(source))
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		s, pass := clocked(t, server, server.Client())
		c, random := claim(a, "k", size, per), rand.New(rand.NewPCG(1, 2))
		count := []string{"", "sluice:v1:tb:{k}", "sluice:v1:fw:1000000000:{k}", "sluice:v1:sw:1000000000:{k}", "sluice:v1:sl:1000000000:{k}"}[a]
		old := func(args string, keys ...string) []int64 { // its reply, less the time and the length
			reply, err := script.Run(bg, server.Admin, append([]string{count}, keys...), args).Int64Slice()
			require.NoError(t, err)
			return reply[2:]
		}
		oldTake := func(cost int) []int64 {
			return old(fmt.Sprintf("[%d,%d,1000000,%d,%d,0,1,1,1]", a, size, size-1, cost))
		}

		var starts []time.Time
		var admitted [4]int
		for range 600 {
			now := pass(time.Duration(random.IntN(40)) * time.Millisecond)
			who, before := random.IntN(4), len(starts)
			switch who {
			case 0:
				if oldTake(1)[0] == 1 {
					starts = append(starts, now)
				}
			case 1:
				if take(t, s, c).Allowed {
					starts = append(starts, now)
				}
			case 2: // a waiter, who books one call up to 30 ms ahead
				booking := fmt.Sprintf("[0,0,0,10000,1,0,1,1,0,1,7,%d,%d,1000000,%d,%d,0,1,1,5,2,1,1]", a, size, margin.Microseconds(), size)
				if reply := old(booking, "sluice:v1:line:{k}"); len(reply) > 6 {
					starts = append(starts, now.Add(time.Duration(reply[7])*time.Microsecond))
				}
			case 3:
				req := calls(c, 1)
				req.Limits[0].Margin = margin
				if reply := book(t, s, req); len(reply.Starts) > 0 {
					starts = append(starts, now.Add(reply.Starts[0]-reply.Now))
				}
			}
			admitted[who] += len(starts) - before
			seen, d := oldTake(0), peek(t, s, c)
			require.EqualValues(t, max(size-seen[1], 0), d.Remaining)
			require.Equal(t, time.Duration(seen[3])*time.Microsecond, d.ResetAfter)
		}
		slices.SortFunc(starts, time.Time.Compare)
		assertWithin(t, starts, c.Limit, 0)
		assert.Greater(t, len(starts), 200, "of about 240")
		assert.Positive(t, slices.Min(admitted[:]), "each kind of caller")
	})
}
