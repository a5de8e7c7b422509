package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/internal/testkit/quotatest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

const (
	tokensPerMinute = 240_000
	processes       = 3
	bulkCallers     = 20 // in each process
	estimate        = 4000
	trueCost        = 1000
)

// A prompt makes one call to a language model.
type prompt func()

func (prompt) Cost() quota.Cost { return quota.Cost{"tokens": estimate} }

// A sender returns when its prompt has been sent, or ctx has ended.
type sender func(ctx context.Context, tier string, p prompt) error

// A process has a share of the limits.
type process func(limits quota.Limits, shared sluice.Store) (send sender, stop func())

func tokenRows() {
	for _, l := range []struct{ name, text string }{{"bucket", "240k tokens/min burst 240k"}, {"window", "240k tokens/min"}} {
		limits := quota.MustParse(l.text)
		var ourUse, ourWait, peerUse, peerWait string
		kit.Simulate(func() { ourUse, ourWait = process(dispatcherOnQuota).anHour(limits) })
		kit.Simulate(func() { peerUse, peerWait = process(equalShare).anHour(limits) })
		kit.Row("Token "+l.name+": used", ourUse, peerUse)
		kit.Row("Token "+l.name+": urgent wait, p99", ourWait, peerWait)
	}
}

func dispatcherOnQuota(limits quota.Limits, shared sluice.Store) (send sender, stop func()) {
	q := kit.Must(quota.New(quota.Config{Limits: limits, Store: shared, Key: "llm"}))
	tiers := priority.Limits{Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk"}}}
	d := kit.Must(priority.New(context.Background(), priority.Config[prompt]{Limits: tiers, Workers: 2 * bulkCallers, Limiter: q},
		func(ctx context.Context, p prompt) error {
			p()
			return quota.Settle(ctx, quota.Cost{"tokens": trueCost})
		}))
	return d.Do, func() { d.Close(); q.Close() }
}

// equalShare has no tiers, and no way to give an estimate back.
func equalShare(quota.Limits, sluice.Store) (send sender, stop func()) {
	limiter := rate.NewLimiter(tokensPerMinute/60.0/processes, tokensPerMinute/processes)
	return func(ctx context.Context, _ string, p prompt) error {
		err := limiter.WaitN(ctx, estimate)
		if err == nil {
			p()
		}
		return err
	}, func() {}
}

// anHour keeps every process's bulk callers busy, and sends one of them an urgent prompt every 2 to 8 seconds.
func (start process) anHour(limits quota.Limits) (used, urgentWait string) {
	api := quotatest.NewUpstream(limits)
	call := func() {
		sleepBetween(15*time.Millisecond, 60*time.Millisecond)
		api.Arrive(trueCost)
		sleepBetween(time.Second, 3*time.Second)
	}
	shared := kit.Must(meter.NewStore(meter.StoreConfig{}))
	defer shared.Close()
	ctx, cancel := context.WithCancel(context.Background())
	var bulk, urgent sync.WaitGroup
	var senders []sender
	for range processes {
		send, stop := start(limits, shared)
		defer stop()
		senders = append(senders, send)
		for range bulkCallers {
			bulk.Go(func() { kit.Repeat(ctx, func() error { return send(ctx, "bulk", call) }) })
		}
	}
	defer bulk.Wait()
	defer cancel()

	time.Sleep(5 * time.Minute) // until the first burst is spent
	began, before := time.Now(), api.Accepted("tokens")
	var mu sync.Mutex
	var waits []float64
	for i := 0; time.Since(began) < time.Hour; i++ {
		sent := time.Now()
		urgent.Go(func() {
			kit.Check(senders[i%processes](ctx, "urgent", func() {
				mu.Lock()
				waits = append(waits, float64(time.Since(sent)))
				mu.Unlock()
				call()
			}))
		})
		sleepBetween(2*time.Second, 8*time.Second)
	}
	share := float64(api.Accepted("tokens")-before) / (tokensPerMinute * time.Since(began).Minutes())
	urgent.Wait()
	return fmt.Sprintf("%s, %d refused", kit.Percent(share), api.Refused()), kit.Time(kit.Percentile(waits, 99))
}

func sleepBetween(least, most time.Duration) { time.Sleep(least + rand.N(most-least)) }
