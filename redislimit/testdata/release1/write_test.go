package redislimit_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
)

// This made counts.jsonl. Copy it to redislimit/ at commit b025318, and run it there.
// It records the keys that that code writes, and then what it decides on them.
func TestWriteCounts(t *testing.T) {
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redislimit.Config{})
	r := newReplica(t, server.Client(), redislimit.ReplicaConfig{Replicas: 1, Slack: 1})
	var claims []sluice.Claim
	for _, a := range storetest.Algorithms() {
		claims = append(claims,
			sluice.Claim{Key: "user:1", Limit: storetest.Limit(a, 30, 7*time.Second), N: 2},
			sluice.Claim{Key: "{é}" + strings.Repeat("x", 100), Limit: storetest.Limit(a, 2_000_000_011, 30*24*time.Hour+1), N: 100_000_007})
	}
	for i := range 12 {
		for _, c := range claims {
			take(t, []sluice.Store{s, s, r}[i%3], c)
		}
		time.Sleep(150 * time.Millisecond)
	}
	r.Close()

	file, err := os.Create("counts.jsonl")
	require.NoError(t, err)
	defer file.Close()
	write := func(line map[string]any) { require.NoError(t, json.NewEncoder(file).Encode(line)) }
	for _, key := range server.Admin.Keys(bg, "*").Val() {
		command := []any{"SET", key, server.Admin.Get(bg, key).Val()}
		if marks := server.Admin.ZRangeWithScores(bg, key, 0, -1).Val(); len(marks) > 0 {
			command = []any{"ZADD", key}
			for _, m := range marks {
				command = append(command, m.Score, m.Member)
			}
		}
		write(map[string]any{"Command": command})
		server.Do("PERSIST", key)
	}
	s.UseClockKey("clock")
	for now, i := time.Now(), 0; i < 3; now, i = now.Add(5500*time.Millisecond), i+1 {
		write(map[string]any{"Command": []any{"SET", "clock", now.UnixMicro()}})
		server.Do("SET", "clock", now.UnixMicro())
		for _, c := range claims {
			for _, times := range []int{9, 2} {
				n := c.N * times
				write(map[string]any{"Key": c.Key, "Algorithm": int(c.Limit.Algorithm), "Quota": c.Limit.Rate.N, "Per": c.Limit.Rate.Per, "N": n,
					"Want": take(t, s, sluice.Claim{Key: c.Key, Limit: c.Limit, N: n})})
			}
		}
	}
}
