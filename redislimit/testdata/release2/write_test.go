package redislimit_test

import (
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/internal/storetest"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// This made counts.jsonl and script.lua. Copy it to redislimit/ at commit 14472d4, and run it there.
// It records the keys that that code writes, and then what it decides on them.
func TestWriteCounts(t *testing.T) {
	require.NoError(t, os.WriteFile("script.lua", []byte(script.Source()), 0o644))
	server := redistest.Start(t)
	client := server.Client()
	s := newStore(t, client, redislimit.Config{})
	r := newReplica(t, client, redislimit.ReplicaConfig{Replicas: 1, Slack: 1})
	var claims []sluice.Claim
	for _, a := range storetest.Algorithms() {
		claims = append(claims, sluice.Claim{Key: "user:1", Limit: storetest.Limit(a, 30, 7*time.Second), N: 2})
	}
	for i := range 12 {
		for _, c := range claims {
			take(t, []sluice.Store{s, s, r}[i%3], c)
		}
		time.Sleep(150 * time.Millisecond)
	}
	r.Close()

	// Each Quota is named after its limits, which have room for ten calls. It makes three.
	do := func(key, limits string, err error) {
		q, newErr := quota.New(quota.Config{Store: s, Key: key, Limits: quota.MustParse(limits), Attempts: 1, MaxPause: time.Hour})
		require.NoError(t, newErr)
		defer q.Close()
		cost := quota.Cost{}
		if _, ok := quota.MustParse(limits)["tokens"]; ok {
			cost["tokens"] = 100
		}
		require.ErrorIs(t, q.Do(bg, cost, func(context.Context) error { return err }), err)
	}
	quotas := []string{
		"10/hour", "10/day sliding-log", "10/day fixed-window", "10/hour burst 10", "50/hour, 10/day",
		"50/hour burst 50, 10/day burst 10", "50/hour, 1000 tokens/hour", "50/hour, 1000 tokens/day burst 1000",
	}
	for _, limits := range quotas {
		for range 3 {
			do(limits, limits, nil)
		}
	}
	do("paused", "10/hour", sluice.RetryAfter(10*time.Minute, nil))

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
	s.Close()
	s = newStore(t, client, redislimit.Config{})
	s.UseClockKey(client, "clock")
	for now, i := time.Now(), 0; i < 2; now, i = now.Add(5500*time.Millisecond), i+1 {
		write(map[string]any{"Command": []any{"SET", "clock", now.UnixMicro()}})
		server.Do("SET", "clock", now.UnixMicro())
		for _, c := range claims {
			for _, n := range []int{18, 4} {
				write(map[string]any{"Key": c.Key, "Algorithm": int(c.Limit.Algorithm), "Quota": c.Limit.Rate.N, "Per": c.Limit.Rate.Per, "N": n,
					"Want": take(t, s, sluice.Claim{Key: c.Key, Limit: c.Limit, N: n})})
			}
		}
		for _, limits := range quotas[:len(quotas)*(1-i)] {
			write(map[string]any{"Limits": limits})
		}
	}
}
