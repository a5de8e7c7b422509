package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alitto/pond/v2"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/priority"
)

const (
	tierTotal   = 200 // starts a second
	tierWorkers = 32
	bulkJobs    = 5000
	urgentJobs  = 200
	jobLength   = 20 * time.Millisecond
)

// A runner runs urgent and bulk jobs within tierTotal. Its stop abandons those that have not started.
type runner func() (submit func(tier string, job func()), stop func())

func tierRows() {
	ourWait, ourShare := runner(dispatcher).flood()
	peerWait, peerShare := runner(poolForEachTier).flood()
	kit.Row("Tiers: urgent wait, p99", ourWait, peerWait)
	kit.Row("Tiers: rate used", ourShare, peerShare)
}

// flood queues the bulk jobs, and then sends an urgent one every 15 to 35 ms.
func (open runner) flood() (urgentWait, used string) {
	var starts atomic.Int64
	work := func() {
		starts.Add(1)
		time.Sleep(jobLength)
	}
	submit, stop := open()
	defer stop()
	for range bulkJobs {
		submit("bulk", work)
	}

	began, before := time.Now(), starts.Load()
	waits := make([]float64, urgentJobs)
	var urgent sync.WaitGroup
	urgent.Add(urgentJobs)
	for i := range waits {
		time.Sleep(15*time.Millisecond + rand.N(20*time.Millisecond))
		sent := time.Now()
		submit("urgent", func() {
			waits[i] = float64(time.Since(sent))
			urgent.Done()
			work()
		})
	}
	urgent.Wait()
	return kit.Time(kit.Percentile(waits, 99)), kit.Percent(float64(starts.Load()-before) / time.Since(began).Seconds() / tierTotal)
}

func dispatcher() (submit func(string, func()), stop func()) {
	ctx := context.Background()
	limits := priority.Limits{Total: sluice.PerSecond(tierTotal), Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk", Queue: bulkJobs}}}
	d := kit.Must(priority.New(ctx, priority.Config[func()]{Limits: limits, Workers: tierWorkers}, func(_ context.Context, job func()) error {
		job()
		return nil
	}))
	return func(tier string, job func()) { kit.Check(d.Submit(ctx, tier, job)) }, func() { d.Close() }
}

// poolForEachTier has one limiter, on which every waiting bulk worker is ahead of an urgent job.
// So it has the fewest bulk workers that can use the whole rate.
func poolForEachTier() (submit func(string, func()), stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	limiter := rate.NewLimiter(tierTotal, 1)
	pools := map[string]pond.Pool{"urgent": pond.NewPool(tierWorkers), "bulk": pond.NewPool(5)}
	submit = func(tier string, job func()) {
		kit.Check(pools[tier].Go(func() {
			if limiter.Wait(ctx) == nil {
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
