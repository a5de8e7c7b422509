package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/redislimit"
)

func redisTables() []table {
	b := new(redisBench)
	versus := func(label string, goal goal, load redisLoad) row {
		store, other := b.store(load, sluice.TokenBucket), b.redisRate(load)
		probes := []probe{store, other}
		if load.callers == 1 {
			turns := inTurns(store, other)
			probes = []probe{turns[0], turns[1]}
		}
		return row{label: label, goal: goal, entries: []entry{ours("redislimit.Store", probes[0]), peer("redis_rate", probes[1])}}
	}
	var algorithms []row
	for _, load := range []redisLoad{{callers: 1, keys: 1}, {callers: 64, keys: 1}, {callers: 64, keys: 10_000}} {
		r := row{label: fmt.Sprintf("callers: %d, keys: %s", load.callers, commas(load.keys))}
		for _, a := range storetest.Algorithms() {
			r.entries = append(r.entries, ours(a.String(), b.store(load, a)))
		}
		algorithms = append(algorithms, r)
	}
	var links []row
	for _, delay := range []time.Duration{0, 80 * time.Millisecond} {
		for _, load := range []redisLoad{{callers: 1, keys: 1}, {callers: 64, keys: 10_000}} {
			links = append(links, row{
				label:   fmt.Sprintf("link: %v, callers: %d, keys: %s", delay, load.callers, commas(load.keys)),
				entries: []entry{ours("redislimit.Replica", b.replica(load, delay))},
			})
		}
	}
	return []table{{
		name:  "redis",
		title: "A limit in Redis",
		about: "Time for each admitted call on a token bucket, with all callers together. Both libraries use a go-redis client " +
			"with default options, and one redis-server on the loopback interface, which shares the machine's cores. " +
			"A lone caller's time can double with where the system runs the server, so there the two take turns of 100 calls. " +
			"A caller who can be cancelled hands the round trip to another goroutine, so as to be free to leave at once. redis_rate's waits for the reply.",
		unit:  nanoseconds(),
		setup: b.setup,
		chart: true,
		rows: []row{
			versus("1 caller", leadBy(0.9), redisLoad{callers: 1, keys: 1}),
			versus("1 caller who can be cancelled", leadBy(0.9), redisLoad{callers: 1, keys: 1, cancellable: true}),
			versus("64 callers, 1 key", leadBy(7), redisLoad{callers: 64, keys: 1}),
			versus("64 callers, 10,000 keys", leadBy(2.5), redisLoad{callers: 64, keys: 10_000}),
		},
	}, {
		name:   "redis-algorithms",
		title:  "The algorithms in Redis",
		brief:  true,
		about:  "Time for each admitted call of redislimit.Store.Take, as in the table above.",
		unit:   nanoseconds(),
		setup:  b.setup,
		rounds: 3,
		rows:   algorithms,
	}, {
		name:   "replica",
		title:  "A limit in a distant Redis",
		brief:  true,
		about:  "Time for each admitted call of Replica.Take while it exchanges with Redis, through a proxy that delays each round trip.",
		unit:   nanoseconds(),
		goal:   atMost(1000),
		setup:  b.setup,
		rounds: 3,
		rows:   links,
	}}
}

// redisLoad is callers that go through the keys in turn, and are always admitted.
type redisLoad struct {
	callers, keys int
	cancellable   bool
}

// redisQuota an hour is more than a run takes, and slow enough that keys stay in Redis.
const redisQuota = 1_000_000_000

func (l redisLoad) drive(take func(ctx context.Context, key string) bool, closer func()) (run func(int), stop func()) {
	keys := make([]string, l.keys)
	for i := range keys {
		keys[i] = "user:" + strconv.Itoa(i)
	}
	ctx, cancel := context.WithCancel(context.Background())
	if !l.cancellable {
		ctx = context.Background()
	}
	run = func(n int) {
		parallel(l.callers, n, func(g, n int) {
			for i := range n {
				if !take(ctx, keys[(g*l.keys/l.callers+i)%l.keys]) {
					check(errors.New("a call was refused"))
				}
			}
		})
	}
	return run, func() { cancel(); closer() }
}

func takeFrom(s sluice.Store, a sluice.Algorithm) func(context.Context, string) bool {
	limit := storetest.Limit(a, redisQuota, time.Hour)
	if a == sluice.TokenBucket {
		limit.Rate.N = 100
	}
	return func(ctx context.Context, key string) bool {
		return must(s.Take(ctx, sluice.Claim{Key: key, Limit: limit})).Allowed
	}
}

// redisBench is the server of a table. It stands in for a test, to which package
// redistest reports.
type redisBench struct {
	testing.TB
	cleanups []func()
	server   *redistest.Server
}

func (*redisBench) Helper()                           {}
func (b *redisBench) Cleanup(f func())                { b.cleanups = append(b.cleanups, f) }
func (*redisBench) Fatal(args ...any)                 { check(errors.New(fmt.Sprint(args...))) }
func (*redisBench) Fatalf(format string, args ...any) { check(fmt.Errorf(format, args...)) }

func (b *redisBench) setup() (stop func(), err error) {
	if !redistest.Available(b) {
		return nil, errors.New("redis-server is not on PATH")
	}
	b.server = redistest.StartTCP(b)
	return func() {
		for _, f := range slices.Backward(b.cleanups) {
			f()
		}
		b.cleanups = nil
	}, nil
}

// client returns a client of the server, which it empties.
func (b *redisBench) client() *redis.Client {
	b.server.Do("FLUSHALL")
	return redis.NewClient(&redis.Options{Addr: b.server.Addr})
}

func (b *redisBench) store(load redisLoad, a sluice.Algorithm) workload {
	return func() (func(int), func()) {
		client := b.client()
		s := must(redislimit.New(client, redislimit.Config{Timeout: 5 * time.Second}))
		return load.drive(takeFrom(s, a), func() { s.Close(); client.Close() })
	}
}

func (b *redisBench) redisRate(load redisLoad) workload {
	return func() (func(int), func()) {
		client := b.client()
		limiter, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: 100, Burst: redisQuota, Period: time.Hour}
		return load.drive(func(ctx context.Context, key string) bool {
			return must(limiter.Allow(ctx, key, limit)).Allowed > 0
		}, func() { client.Close() })
	}
}

func (b *redisBench) replica(load redisLoad, delay time.Duration) workload {
	return func() (func(int), func()) {
		b.server.Do("FLUSHALL")
		r := must(redislimit.NewReplica(b.server.Proxy(delay).Client(), redislimit.ReplicaConfig{Replicas: 3}))
		return load.drive(takeFrom(r, sluice.TokenBucket), r.Close)
	}
}
