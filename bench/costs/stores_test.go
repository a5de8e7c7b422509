package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/bench/internal/rediscpu"
	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/redislimit"
)

// A takeFunc charges a key, and reports whether the call is admitted.
type takeFunc func(ctx context.Context, key string) bool

func takeFrom(store sluice.Store) takeFunc {
	return func(ctx context.Context, key string) bool {
		return kit.Must(store.Take(ctx, sluice.Claim{Key: key, Limit: looseBucket()})).Allowed
	}
}

func address(i int) string { return fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255) }

// keyOrder returns n addresses. As in a server, their text is at hand, and is not the copy that a store first saw.
func keyOrder(n int, next func() int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = address(next())
	}
	return strings.Fields(strings.Join(keys, " "))
}

func uniformKeys(keys int) []string {
	return keyOrder(max(keys, 1<<16), func() int { return rand.IntN(keys) })
}

// takeInOrder makes b.N calls, all of which must be admitted. Each goroutine starts at another place in order.
func takeInOrder(b *testing.B, goroutines int, order []string, take takeFunc) {
	ctx, start := context.Background(), rand.IntN(len(order))
	spread(goroutines, b.N, func(g, i int) {
		if !take(ctx, order[(start+g*len(order)/goroutines+i)%len(order)]) {
			panic("refused")
		}
	})
}

// BenchmarkMemoryTake charges keys that the store already holds, in random order.
func BenchmarkMemoryTake(b *testing.B) {
	ctx := context.Background()
	for _, c := range []struct {
		name             string
		keys, goroutines int
	}{{"keys=1000/goroutines=64", 1000, 64}, {"keys=1M", 1_000_000, 1}} {
		run := func(by string, take takeFunc) {
			var order []string
			var size float64
			b.Run(c.name+"/by="+by, func(b *testing.B) {
				if order == nil { // fill it once, and not for each b.N
					before := liveHeap()
					for i := range c.keys {
						take(ctx, address(i))
					}
					size, order = liveHeap()-before, uniformKeys(c.keys)
					b.ResetTimer()
				}
				takeInOrder(b, c.goroutines, order, take)
				if c.keys > 1000 {
					b.ReportMetric(size/float64(c.keys), "B/key")
				}
			})
		}
		ours := kit.Must(meter.NewStore(meter.StoreConfig{}))
		run("sluice", takeFrom(ours))
		ours.Close()

		theirs := kit.Must(memorystore.New(&memorystore.Config{Tokens: plenty, Interval: time.Hour}))
		run("go-limiter", func(ctx context.Context, key string) bool {
			_, _, _, ok, err := theirs.Take(ctx, key)
			return kit.Must(ok, err)
		})
		kit.Check(theirs.Close(ctx))
	}
}

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// BenchmarkFileTake charges a few keys in a file. No peer keeps its counts in one.
func BenchmarkFileTake(b *testing.B) {
	b.Run("keys=4/by=sluice", func(b *testing.B) {
		store := kit.Must(filelimit.Open(filepath.Join(b.TempDir(), "counts")))
		defer store.Close()
		order := uniformKeys(4)
		b.ResetTimer()
		takeInOrder(b, 1, order, takeFrom(store))
	})
}

// BenchmarkRedisTake is an admitted call on a token bucket, in a server on loopback. The peer is
// redis_rate, on a plain client and on go-redis's AutoPipeline.
func BenchmarkRedisTake(b *testing.B) {
	server := redistest.StartTCP(b)
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 100_000)
	for _, c := range []struct {
		name  string
		order []string
		cpu   bool
	}{
		{"callers=64/keys=1", uniformKeys(1), false},
		{"callers=64/keys=10000", uniformKeys(10_000), false},
		{"callers=64/keys=Zipf", keyOrder(1<<18, func() int { return int(zipf.Uint64()) }), true},
	} {
		run := func(by string, take takeFunc) {
			b.Run(c.name+"/by="+by, func(b *testing.B) {
				server.Do("FLUSHALL")
				take(context.Background(), "load the script")
				ours, its := kit.ProcessCPU(), rediscpu.Used(server.Admin)
				b.ResetTimer()
				takeInOrder(b, 64, c.order, take)
				b.StopTimer()
				if c.cpu {
					b.ReportMetric(float64(kit.ProcessCPU()-ours)/float64(b.N), "client-CPU-ns/op")
					b.ReportMetric(float64(rediscpu.Used(server.Admin)-its)/float64(b.N), "server-CPU-ns/op")
				}
			})
		}
		client, store := connect(b, server)
		run("sluice", takeFrom(store))
		run("redis_rate", allowFrom(redis_rate.NewLimiter(client)))
		run("redis_rate+pipeline", allowFrom(redis_rate.NewLimiter(kit.Must(client.AutoPipeline()))))
	}
}

// BenchmarkRedisTakeAlone is one caller, whose time can double with where the system runs the server.
// So it takes turns with redis_rate, whose own figure shows the noise. A caller who can be cancelled
// hands the round trip to another goroutine, to be free to leave at once; redis_rate's waits for the reply.
func BenchmarkRedisTakeAlone(b *testing.B) {
	client, store := connect(b, redistest.StartTCP(b))
	peer, start := allowFrom(redis_rate.NewLimiter(client)), time.Now()
	run := func(ctx context.Context, name string, take takeFunc) {
		b.Run(name, func(b *testing.B) {
			elapsed := func() time.Duration { return time.Since(start) }
			inTurns(b, "%-of-redis_rate", elapsed, 50, func() { take(ctx, "key") }, func() { peer(ctx, "key") })
		})
	}
	run(context.Background(), "ctx=plain/by=sluice", takeFrom(store))
	run(context.Background(), "ctx=plain/by=redis_rate", peer)
	run(b.Context(), "ctx=cancellable/by=sluice", takeFrom(store))
	run(b.Context(), "ctx=cancellable/by=redis_rate", peer)
}

func connect(b *testing.B, server *redistest.Server) (*redis.Client, *redislimit.Store) {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	store := kit.Must(redislimit.New(client, redislimit.Config{Timeout: 5 * time.Second}))
	b.Cleanup(func() {
		store.Close()
		client.Close()
	})
	return client, store
}

func allowFrom(limiter *redis_rate.Limiter) takeFunc {
	limit := redis_rate.Limit{Rate: 100, Period: time.Hour, Burst: plenty}
	return func(ctx context.Context, key string) bool {
		return kit.Must(limiter.Allow(ctx, key, limit)).Allowed > 0
	}
}
