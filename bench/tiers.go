package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
)

const (
	tierTotal   = 200 // starts a second
	tierWorkers = 32
	bulkJobs    = 5000
	jobLength   = 20 * time.Millisecond
)

// A jobRunner runs urgent and bulk jobs within tierTotal. Its stop abandons
// those that have not started.
type jobRunner func() (submit func(tier string, job func()), stop func())

func tierTables() []table { return []table{urgentTable(), depthTable()} }

func urgentTable() table {
	rows := []row{
		{label: "Urgent wait, p99", unit: unit{" ms", lower}, goal: atMost(10)},
		{label: "Share of Total used", unit: percentOf(), goal: atLeast(99)},
	}
	addRun(rows, ours, "Dispatcher", jobRunner(dispatcherRunner).run)
	addRun(rows, peer, "x/time, 32 bulk workers", poolPerClass(tierWorkers).run)
	addRun(rows, peer, "x/time, 5 bulk workers", poolPerClass(5).run)
	return table{
		name:  "urgent",
		title: "Urgent work behind a bulk flood",
		about: "Total is 200/s, every job takes 20 ms, 5,000 bulk jobs are queued, and an urgent one arrives every 15 to 35 ms. " +
			"The Dispatcher has two tiers, 32 workers and no other setting. The peer is a pond pool for each class on one " +
			"x/time/rate limiter, once with as many bulk workers and once with the fewest that can use all of Total.",
		rounds: 3,
		rows:   rows,
	}
}

// run sends one urgent job for each millisecond of d, and returns their p99
// wait in milliseconds and the percentage of Total that was used.
func (open jobRunner) run(d time.Duration) []float64 {
	var mu sync.Mutex
	var starts []time.Time
	work := func() {
		mu.Lock()
		starts = append(starts, time.Now())
		mu.Unlock()
		time.Sleep(jobLength)
	}
	submit, stop := open()
	for range bulkJobs {
		submit("bulk", work)
	}
	waits := make([]float64, max(1, d/time.Millisecond))
	var urgent sync.WaitGroup
	urgent.Add(len(waits))
	random := rand.New(rand.NewPCG(1, 2))
	for i := range waits {
		time.Sleep(time.Duration(15_000+random.IntN(20_000)) * time.Microsecond)
		sent := time.Now()
		submit("urgent", func() {
			waits[i] = time.Since(sent).Seconds() * 1000
			urgent.Done()
			work()
		})
	}
	urgent.Wait()
	stop()
	span := starts[len(starts)-1].Sub(starts[0])
	return []float64{p99(waits), 100 * float64(len(starts)-1) / span.Seconds() / tierTotal}
}

// p99 returns the least sample that 99% of the samples do not exceed.
func p99(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[(99*len(samples)-1)/100]
}

func dispatcherRunner() (func(string, func()), func()) {
	ctx := context.Background()
	limits := priority.Limits{Total: sluice.PerSecond(tierTotal), Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk", Queue: bulkJobs}}}
	d := must(priority.New(ctx, priority.Config[func()]{Limits: limits, Workers: tierWorkers}, func(_ context.Context, job func()) error {
		job()
		return nil
	}))
	return func(tier string, job func()) { check(d.Submit(ctx, tier, job)) }, func() { d.Close() }
}

func poolPerClass(bulkWorkers int) jobRunner {
	return func() (func(string, func()), func()) {
		ctx, cancel := context.WithCancel(context.Background())
		limit := rate.NewLimiter(tierTotal, 1)
		pools := map[string]pond.Pool{"urgent": pond.NewPool(tierWorkers), "bulk": pond.NewPool(bulkWorkers)}
		submit := func(tier string, job func()) {
			check(pools[tier].Go(func() {
				if limit.Wait(ctx) == nil {
					job()
				}
			}))
		}
		return submit, func() {
			cancel()
			for _, p := range pools {
				p.StopAndWait()
			}
		}
	}
}

func depthTable() table {
	l := demand{rate: 1_000_000, burst: 1, waiters: 4}
	scaling := func(label string, maxWait time.Duration) row {
		return row{label: label, entries: []entry{
			ours("100,000 queued", standingQueue(100_000, maxWait).cpu(l)),
			baseline("100 queued", standingQueue(100, maxWait).cpu(l)),
		}}
	}
	return table{
		name:  "depth",
		title: "Dispatcher: CPU for an item with 100,000 queued",
		brief: true,
		about: "Process CPU for each item, with three tiers, four workers and a Total of 1,000,000/s. Each handler submits " +
			"another item to its tier, so the queue keeps its length.",
		unit: nanoseconds(),
		goal: scalesWithin(1.5),
		rows: []row{scaling("No MaxWait", 0), scaling("With a MaxWait", time.Hour)},
	}
}

// standingQueue is the flow of a Dispatcher that always holds depth items.
func standingQueue(depth int, maxWait time.Duration) flow {
	return func(ctx context.Context, l demand, granted func()) {
		limits := l.threeTiers()
		for i := range limits.Tiers {
			limits.Tiers[i].Queue, limits.Tiers[i].MaxWait = depth, maxWait
		}
		config := priority.Config[int]{Limits: limits, Workers: l.waiters, OnDrop: func(_ string, _ int, why error) { check(why) }}
		var loading sync.WaitGroup
		loading.Add(1)
		var d *priority.Dispatcher[int]
		d = must(priority.New(ctx, config, func(ctx context.Context, tier int) error {
			loading.Wait()
			granted()
			return d.Submit(ctx, limits.Tiers[tier].Name, tier)
		}))
		defer d.Close()
		for i := range depth {
			tier := i % len(limits.Tiers)
			check(d.Submit(ctx, limits.Tiers[tier].Name, tier))
		}
		loading.Done()
		<-ctx.Done()
	}
}
