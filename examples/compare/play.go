package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/meter"
)

type pattern struct {
	name     string
	arrivals []time.Duration
}

// patterns returns four seconds of each kind of traffic, for a limit of n a second.
func patterns(n int) []pattern {
	bunches := func(size int, millis ...time.Duration) (arrivals []time.Duration) {
		for _, at := range millis {
			arrivals = append(arrivals, slices.Repeat([]time.Duration{at * time.Millisecond}, size)...)
		}
		return arrivals
	}
	var steady []time.Duration
	gap := time.Second / time.Duration(2*n)
	for i := range time.Duration(8 * n) {
		steady = append(steady, i*gap+gap/4)
	}
	return []pattern{
		{"Steady overload", steady},
		{"Bursts", bunches(2*n, 110, 1720, 3330)},
		{"Window's edge", bunches(n, 910, 1160, 2910, 3160)},
	}
}

type traffic struct {
	start    time.Time
	arrivals []time.Duration
}

// each calls request at every arrival.
func (t traffic) each(ctx context.Context, request func() error) error {
	for _, at := range t.arrivals {
		if wait := time.Until(t.start.Add(at)); wait > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := request(); err != nil {
			return err
		}
	}
	return nil
}

type contender struct {
	name string
	play func(context.Context, traffic, *outcome) error
}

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
