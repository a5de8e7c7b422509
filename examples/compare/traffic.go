package main

import (
	"context"
	"slices"
	"time"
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
