package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/quota"
)

const (
	llmProcesses = 3
	llmWorkers   = 20 // of bulk work, in each process
	llmEstimate  = 4000
	llmTrueCost  = llmEstimate / 4
)

// An llmCall makes one call, and returns the tokens that it took.
type llmCall func() (tokens int)

func (llmCall) Cost() quota.Cost { return quota.Cost{"tokens": llmEstimate} }

// An llmClient is one process. Its do returns when the call has been made, or ctx has ended.
type llmClient func(limit sluice.Limit, shared sluice.Store) (do func(ctx context.Context, tier string, call llmCall) error, stop func())

func quotaClient(limit sluice.Limit, shared sluice.Store) (func(context.Context, string, llmCall) error, func()) {
	q := must(quota.New(quota.Config{Limits: quota.Limits{"tokens": {limit}}, Store: shared, Key: "llm"}))
	d := must(priority.New(context.Background(), priority.Config[llmCall]{
		Limits: priority.Limits{Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk"}}}, Workers: 2 * llmWorkers, Limiter: q,
	}, func(ctx context.Context, call llmCall) error {
		return quota.Settle(ctx, quota.Cost{"tokens": call()})
	}))
	return d.Do, func() { d.Close(); q.Close() }
}

func xtimeShareClient(limit sluice.Limit, _ sluice.Store) (func(context.Context, string, llmCall) error, func()) {
	limiter := rate.NewLimiter(rate.Limit(perSecond(limit.Rate)/llmProcesses), limit.Quota()/llmProcesses)
	return func(ctx context.Context, _ string, call llmCall) error {
		err := limiter.WaitN(ctx, llmEstimate)
		if err == nil {
			call()
		}
		return err
	}, func() {}
}

func quotaTokensTable() table {
	t := table{
		name:  "quota-tokens",
		title: "A quota of tokens, shared by three processes",
		about: "The API allows 240,000 tokens a minute. A call is estimated at 4,000, takes 1,000, and lasts one to three seconds. " +
			"Each process has twenty bulk calls outstanding, and an urgent one arrives at one of them every two to eight seconds, for " +
			"an hour. Sluice is a Dispatcher on a Quota in each, with one meter.Store in place of Redis. The peer gives each process an " +
			"x/time/rate limiter with a third of the quota: it has no way to give an estimate back, and no tiers. Under a sliding " +
			"minute, the estimates in flight and the first tier's Headroom take up part of the window.",
		unit: percentUsed(), exact: true,
	}
	for _, load := range []struct {
		name, limit string
		used        float64
		wait        goal
	}{
		{"Token bucket", "240k tokens/min burst 240k", 98, atMost(0.1)},
		{"Sliding minute", "240k tokens/min", 72, goal{}},
	} {
		limit := quota.MustParse(load.limit)["tokens"][0]
		rows := []row{
			{label: load.name + ": used", goal: atLeast(load.used)},
			{label: load.name + ": refused", unit: percentRefused(), goal: atMost(0)},
			{label: load.name + ": urgent wait, p99", unit: unit{" s", lower}, goal: load.wait},
		}
		addRun(rows, ours, "Quota", llmClient(quotaClient).against(limit))
		addRun(rows, peer, "x/time", llmClient(xtimeShareClient).against(limit))
		t.rows = append(t.rows, rows...)
	}
	return t
}

func (open llmClient) against(limit sluice.Limit) func(time.Duration) []float64 {
	return exactly(func() []float64 {
		api := newStrictAPI([]sluice.Limit{limit}, 5*time.Minute, time.Hour)
		call := func() int {
			api.call(llmTrueCost)
			api.sleep(time.Second, 3*time.Second)
			return llmTrueCost
		}
		shared := must(meter.NewStore(meter.StoreConfig{}))
		defer shared.Close()
		ctx, cancel := context.WithCancel(context.Background())
		var bulk, urgent sync.WaitGroup
		var processes [llmProcesses]func(context.Context, string, llmCall) error
		for i := range processes {
			do, stop := open(limit, shared)
			defer stop()
			processes[i] = do
			for range llmWorkers {
				bulk.Go(func() { untilDone(ctx, func() error { return do(ctx, "bulk", call) }) })
			}
		}

		var mu sync.Mutex
		var waits []float64
		time.Sleep(time.Until(api.from))
		for i := 0; time.Now().Before(api.until); i++ {
			sent := time.Now()
			urgent.Go(func() {
				check(processes[i%llmProcesses](ctx, "urgent", func() int {
					mu.Lock()
					waits = append(waits, time.Since(sent).Seconds())
					mu.Unlock()
					return call()
				}))
			})
			api.sleep(2*time.Second, 8*time.Second)
		}
		urgent.Wait()
		cancel()
		bulk.Wait()
		return append(api.score(), p99(waits))
	})
}
