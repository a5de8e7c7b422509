package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

func meterStoreTables() []table {
	return []table{storeTakeTable(), storePeekTable(), storeAlgorithmTable()}
}

// A keyedLimiter builds a store, and returns its call for one key and its Close.
type keyedLimiter func() (take func(key string), stop func())

// storeQuota is so large that every call is admitted.
const storeQuota = 1 << 30

// meterStore charges a key under the given number of limits, in one call. Tokens
// come back so slowly that no key is forgotten.
func meterStore(a sluice.Algorithm, limits int) keyedLimiter {
	l := sluice.Limit{Algorithm: a, Rate: sluice.PerHour(storeQuota)}
	if a == sluice.TokenBucket {
		l = bucketLimit(sluice.PerHour(100), storeQuota)
	}
	return func() (func(string), func()) {
		ctx, s := context.Background(), must(meter.NewStore(meter.StoreConfig{}))
		if limits == 1 {
			return func(key string) { must(s.Take(ctx, sluice.Claim{Key: key, Limit: l})) }, s.Close
		}
		return func(key string) {
			claims := [...]sluice.Claim{{Key: key, Limit: l}, {Key: "site", Limit: l}, {Key: "route", Limit: l}, {Key: "plan", Limit: l}}
			must(s.TakeAll(ctx, claims[:limits]))
		}, s.Close
	}
}

func goLimiterStore() (func(string), func()) {
	ctx, s := context.Background(), must(memorystore.New(&memorystore.Config{Tokens: storeQuota, Interval: time.Hour}))
	return func(key string) {
		_, _, _, _, err := s.Take(ctx, key)
		check(err)
	}, func() { check(s.Close(ctx)) }
}

func clientKey(i int) string { return fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255) }

// overKeys takes from keys that the store already holds, in random order. As in a
// server, a key's text is at hand, and is not the copy that the store first saw.
func (build keyedLimiter) overKeys(keys, goroutines int) workload {
	return func() (func(int), func()) {
		take, stop := build()
		for i := range keys {
			take(clientKey(i))
		}
		order := make([]string, max(keys, 1<<14))
		for i := range order {
			order[i] = clientKey(rand.IntN(keys))
		}
		order = strings.Fields(strings.Join(order, " "))
		runtime.GC()
		return func(n int) {
			parallel(goroutines, n, func(_, n int) {
				for i := rand.IntN(len(order)); n > 0; n-- {
					take(order[i])
					if i++; i == len(order) {
						i = 0
					}
				}
			})
		}, stop
	}
}

func (build keyedLimiter) bytesPerKey(keys int) gauge {
	live := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	return func(time.Duration) float64 {
		before := live()
		take, stop := build()
		defer stop()
		for i := range keys {
			take(clientKey(i))
		}
		return (live() - before) / float64(keys)
	}
}

func storeTakeTable() table {
	t := table{
		name:   "store-take",
		title:  "Store: Take on a token bucket",
		about:  "Keys are IPv4 addresses, taken in random order, and every call is admitted. The peer is go-limiter's memorystore.",
		unit:   nanoseconds(),
		goal:   leadBy(1),
		rounds: 3,
	}
	add := func(r row, measure func(keyedLimiter) probe) {
		r.entries = []entry{ours("meter.Store", measure(meterStore(sluice.TokenBucket, 1))), peer("go-limiter", measure(goLimiterStore))}
		t.rows = append(t.rows, r)
	}
	for _, load := range []struct {
		label string
		keys  int
		goal  goal
	}{{"1,000,000 keys", 1e6, leadBy(2)}, {"1,000 keys", 1000, leadBy(1)}, {"one key", 1, leadBy(1)}} {
		for _, n := range []int{1, 64} {
			add(row{label: crowdLabel(load.label, n), goal: load.goal}, func(k keyedLimiter) probe { return k.overKeys(load.keys, n) })
		}
	}
	add(row{label: "memory for each of 1,000,000 keys", unit: unit{" B", lower}, goal: leadBy(2)},
		func(k keyedLimiter) probe { return k.bytesPerKey(1e6) })
	add(row{label: "allocations", unit: count(), goal: atMost(0)},
		func(k keyedLimiter) probe { return allocs(k.overKeys(1000, 1)) })
	return t
}

// meterPeek looks at keys, of which so many are in use.
func meterPeek(held int) keyedLimiter {
	l := bucketLimit(sluice.PerHour(1), storeQuota)
	return func() (func(string), func()) {
		ctx, s := context.Background(), must(meter.NewStore(meter.StoreConfig{}))
		for i := range held {
			must(s.Take(ctx, sluice.Claim{Key: clientKey(i), Limit: l}))
		}
		return func(key string) { must(s.Peek(ctx, sluice.Claim{Key: key, Limit: l})) }, s.Close
	}
}

func goLimiterGet(held int) keyedLimiter {
	return func() (func(string), func()) {
		ctx, s := context.Background(), must(memorystore.New(&memorystore.Config{Tokens: storeQuota, Interval: time.Hour}))
		for i := range held {
			check(s.Set(ctx, clientKey(i), storeQuota, time.Hour))
		}
		return func(key string) {
			_, _, err := s.Get(ctx, key)
			check(err)
		}, func() { check(s.Close(ctx)) }
	}
}

func storePeekTable() table {
	t := table{
		name:  "store-peek",
		title: "Store: Peek on a token bucket",
		brief: true,
		about: "go-limiter's Get is shown but not compared. It reads no clock, so it gives the tokens as of the key's last Take, " +
			"and no time to wait.",
		unit:   nanoseconds(),
		rounds: 3,
	}
	for _, load := range []struct {
		label                  string
		keys, held, goroutines int
	}{{"100,000 keys", 1e5, 1e5, 1}, {"1,000 keys", 1000, 1000, 1}, {"one key", 1, 1, 64}, {"unknown keys", 1000, 0, 1}} {
		t.rows = append(t.rows, row{label: crowdLabel(load.label, load.goroutines), entries: []entry{
			ours("meter.Store", meterPeek(load.held).overKeys(load.keys, load.goroutines)),
			reference("go-limiter", goLimiterGet(load.held).overKeys(load.keys, load.goroutines)),
		}})
	}
	return t
}

func storeAlgorithmTable() table {
	t := table{
		name:   "store-algorithms",
		title:  "Store: Take and TakeAll by algorithm",
		brief:  true,
		about:  "Over 1,000 keys, admitting. TakeAll claims one of them, and keys that all calls share.",
		unit:   nanoseconds(),
		rounds: 3,
	}
	for a := sluice.TokenBucket; a <= sluice.SlidingLog; a++ {
		t.rows = append(t.rows, row{label: a.String(), entries: []entry{
			ours("Take", meterStore(a, 1).overKeys(1000, 1)),
			ours("TakeAll of 2", meterStore(a, 2).overKeys(1000, 1)),
			ours("TakeAll of 4", meterStore(a, 4).overKeys(1000, 1)),
		}})
	}
	return t
}
