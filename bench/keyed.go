package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

const keyedWorkers = 16

func keyedTables() []table {
	scaling := func(label string, cost func(keys int) probe) row {
		return row{label: label, entries: []entry{ours("100,000 keys", cost(100_000)), baseline("1,000 keys", cost(1000))}}
	}
	return []table{{
		name:  "keyed",
		title: "Keyed: cost of an item with 100,000 keys",
		brief: true,
		about: "16 workers, and keys in random order. In the first row every key has a token and is remembered. In the second, " +
			"300,000 items are queued, and the keys' own rates, 500,000/s in all, hold them back. In the third, every key has " +
			"an item waiting for a token.",
		unit:   nanoseconds(),
		goal:   scalesWithin(3),
		rounds: 3,
		rows: []row{
			scaling("Time for an item, keys ready", readyKeys),
			scaling("CPU for an item, keys waiting", waitingKeys),
			{
				label: "Goroutines", unit: count(), goal: atMost(keyedWorkers + 4),
				entries: []entry{ours("100,000 keys", keyedGoroutines(100_000))},
			},
		},
	}}
}

// hostNames returns n keys, in an order unrelated to where they lie in memory.
func hostNames(n int) []string {
	names := make([]string, n)
	for i, place := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
		names[place] = fmt.Sprintf("host%06d.example", i)
	}
	return names
}

func newKeyed(queue int, each pool.PerKey, handled func()) *pool.Keyed[int] {
	return must(pool.NewKeyed(context.Background(), pool.Config{Workers: keyedWorkers, Queue: queue}, each, handler(handled)))
}

// submitInTurn submits n items, to each key in turn.
func submitInTurn(p *pool.Keyed[int], keys []string, n int) {
	for i := range n {
		check(p.Submit(context.Background(), keys[i%len(keys)], i))
	}
}

func readyKeys(n int) probe {
	return workload(func() (func(int), func()) {
		keys := hostNames(n)
		var pending sync.WaitGroup
		// A key is not forgotten until its bucket is full again.
		p := newKeyed(1024, pool.PerKey{Rate: sluice.PerHour(1), Burst: 1 << 20}, pending.Done)
		run := func(n int) {
			pending.Add(n)
			submitInTurn(p, keys, n)
			pending.Wait()
		}
		run(n)
		rand.Shuffle(n, func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		return run, func() { p.Close() }
	})
}

func waitingKeys(n int) probe {
	const items, total = 300_000, 500_000
	return gauge(func(time.Duration) float64 {
		keys := hostNames(n)
		start := processCPU()
		p := newKeyed(items, pool.PerKey{Rate: sluice.PerSecond(total / n)}, func() {})
		submitInTurn(p, keys, items)
		check(p.Drain(context.Background()))
		return float64(processCPU()-start) / items
	})
}

// keyedGoroutines is a probe for the most goroutines that a Keyed adds while
// each of n keys runs one item and queues another.
func keyedGoroutines(n int) gauge {
	return func(time.Duration) float64 {
		keys := hostNames(n)
		before, most := runtime.NumGoroutine(), 0
		p := newKeyed(2*n, pool.PerKey{Rate: sluice.PerHour(1)}, func() {})
		defer p.Close()
		for i := range keys {
			submitInTurn(p, keys[i:i+1], 2)
			most = max(most, runtime.NumGoroutine())
		}
		return float64(most - before)
	}
}
