package main

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/tokenchan"
)

const urgent, normal, bulk = "urgent", "normal", "bulk"

type job struct {
	tier    string
	arrived time.Time
}

// run offers jobs to three tiers for some seconds, and draws what starts.
func run(ctx context.Context, quota, seconds int, out io.Writer) error {
	if quota < 10 || quota > 10_000 || seconds < 1 {
		return errors.New("-quota must be from 10 to 10000, and -seconds at least 1")
	}
	percent := func(p int) sluice.Rate { return sluice.Rate{N: quota * p, Per: 100 * time.Second} }
	chart := newChart(out, quota)

	jobs, err := priority.New(ctx, priority.Config[job]{
		Limits: priority.Limits{
			Total: sluice.PerSecond(quota),
			Tiers: []priority.Tier{ // Min is guaranteed; what a tier leaves unused is lent
				{Name: urgent, Min: percent(60)},
				{Name: normal, Min: percent(20), Max: percent(50)},
				{Name: bulk, Min: percent(5), MaxWait: 2 * time.Second, Queue: 4 * quota},
			},
		},
		Workers: quota / 5,
		OnDrop:  func(tier string, _ job, _ error) { chart.dropped(tier) },
	}, func(_ context.Context, j job) error {
		chart.started(j.tier, time.Since(j.arrived))
		time.Sleep(20 * time.Millisecond) // your call to the upstream goes here
		return nil
	})
	if err != nil {
		return err
	}

	// offer submits a tier's jobs at a rate, in the seconds for which on is true.
	start := time.Now()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	offer := func(tier string, rate sluice.Rate, on func(second int) bool) error {
		arrivals, err := tokenchan.New(tokenchan.Config{Rate: rate})
		if err != nil {
			return err
		}
		defer arrivals.Close()
		for arrivals.Wait(ctx) == nil {
			if !on(int(time.Since(start) / time.Second)) {
				continue
			}
			switch err := jobs.TrySubmit(ctx, tier, job{tier, time.Now()}); {
			case errors.Is(err, sluice.ErrFull):
				chart.dropped(tier)
			case err != nil && ctx.Err() == nil:
				return err
			}
		}
		return nil
	}
	always := func(int) bool { return true }
	inBursts := func(second int) bool { return second%4 >= 2 }
	var load errgroup.Group
	load.Go(func() error { return offer(urgent, percent(60), inBursts) })
	load.Go(func() error { return offer(normal, percent(20), always) })
	load.Go(func() error { return offer(bulk, percent(150), always) })

	chart.draw(ctx, seconds)
	stop()
	err = load.Wait()
	chart.summary(jobs.Close())
	return err
}
