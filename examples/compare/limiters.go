package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/meter"
)

// A contender plays traffic through one limiter, and records what passes.
type contender struct {
	name string
	play func(context.Context, traffic, *outcome) error
}

// contenders returns the five limiters, each set to n a second.
func contenders(n int) []contender {
	rate := sluice.PerSecond(n)
	return []contender{
		metered(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: rate, Burst: n}),
		metered(sluice.Limit{Algorithm: sluice.FixedWindow, Rate: rate}),
		metered(sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: rate}),
		metered(sluice.Limit{Algorithm: sluice.SlidingLog, Rate: rate}),
		queued(leakyqueue.Config{Rate: rate, Capacity: n}),
	}
}

// metered admits or refuses each request on the spot.
func metered(limit sluice.Limit) contender {
	return contender{limit.Algorithm.String(), func(ctx context.Context, t traffic, passed *outcome) error {
		m, err := meter.New(limit)
		if err != nil {
			return err
		}
		return t.each(ctx, func() error {
			if m.Allow() {
				passed.add(time.Since(t.start), 0)
			}
			return nil
		})
	}}
}

// queued delays requests, and refuses only those that overflow the queue.
func queued(cfg leakyqueue.Config) contender {
	return contender{"leaky-bucket", func(ctx context.Context, t traffic, passed *outcome) error {
		queue, err := leakyqueue.New[time.Time](cfg)
		if err != nil {
			return err
		}
		var consumer sync.WaitGroup
		defer consumer.Wait()
		defer queue.Close()
		consumer.Go(func() {
			for arrived := range queue.Out() {
				passed.add(time.Since(t.start), time.Since(arrived))
			}
		})
		err = t.each(ctx, func() error {
			if err := queue.TryPush(time.Now()); !errors.Is(err, sluice.ErrFull) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
		return queue.Drain(ctx)
	}}
}
