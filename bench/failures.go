package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

const (
	flakyRows    = 30_000
	flakyRate    = 500
	flakyWorkers = 32
	flakyEvery   = 200 // one row in so many fails once, the very last among them
	flakyCall    = 20 * time.Millisecond
	flakyWait    = time.Second // before a second try
)

// A loader calls write for each row until it succeeds, within flakyRate.
type loader func(write func(row int) error)

func failureTables() []table {
	// Evenly spaced tries, the last row's first among them; then that row's wait and its second try.
	const tries = flakyRows + flakyRows/flakyEvery
	const ideal = (tries-2)*time.Second/flakyRate + 2*flakyCall + flakyWait
	rows := []row{{label: "Time over the ideal"}}
	add := func(as func(string, probe) entry, name string, load loader) {
		addRun(rows, as, name, exactly(func() []float64 { return []float64{float64(load.run()) / float64(ideal)} }))
	}
	add(ours, "Pool, Backoff", poolLoader(sluice.Backoff))
	add(reference, "Pool, RetryAfter", poolLoader(sluice.RetryAfter))
	add(peer, "x/time, workers that sleep", sleepingLoader)
	return []table{{
		name:  "failures",
		title: "A backfill in which 0.5% of calls fail once",
		about: "30,000 rows at 500/s on 32 workers, on synctest's exact clock. A call takes 20 ms, and one that fails wants a second's wait. " +
			"The ideal spends every token, and then waits for the last row's retry. RetryAfter is the wrong tool, shown for scale: it pauses " +
			"the whole pool. The peer's workers sleep out the wait, which costs nothing while there are workers to spare; " +
			"Backoff holds none, but adds up to a quarter to its wait at random.",
		unit:  unit{"×", lower},
		goal:  atMost(1.02),
		exact: true,
		rows:  rows,
	}}
}

var errFlaky = errors.New("try again")

// run returns how long load takes, and stops the run unless it wrote every row once.
func (load loader) run() time.Duration {
	tried := make([]bool, flakyRows)
	var written atomic.Int64
	start := time.Now()
	load(func(row int) error {
		time.Sleep(flakyCall)
		if row%flakyEvery == flakyEvery-1 && !tried[row] {
			tried[row] = true
			return errFlaky
		}
		written.Add(1)
		return nil
	})
	if written.Load() != flakyRows {
		check(errors.New("rows were lost, or written twice"))
	}
	return time.Since(start)
}

func poolLoader(again func(time.Duration, error) error) loader {
	return func(write func(int) error) {
		cfg := pool.Config{Workers: flakyWorkers, Rate: sluice.PerSecond(flakyRate)}
		check(pool.Each(context.Background(), cfg, upTo(flakyRows), func(_ context.Context, row int) error {
			if err := write(row); err != nil {
				return again(flakyWait, err)
			}
			return nil
		}))
	}
}

func sleepingLoader(write func(int) error) {
	limit := rate.NewLimiter(flakyRate, 1)
	crew(channelCrew).each(flakyWorkers, flakyRows, func(row int) {
		for check(limit.Wait(context.Background())); write(row) != nil; check(limit.Wait(context.Background())) {
			time.Sleep(flakyWait)
		}
	})
}
