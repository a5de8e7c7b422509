package main

import (
	"context"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/redislimit"
)

// work runs jobs without end on the fleet's quota, and prints a line for each.
func work(ctx context.Context, url string, rate sluice.Rate, out io.Writer) error {
	limiter, closeQuota, err := quota(ctx, url, rate)
	if err != nil {
		return err
	}
	defer closeQuota()

	jobs := func(yield func(int) bool) {
		for job := 1; yield(job); {
			job++
		}
	}
	return pool.Each(ctx, pool.Config{Workers: 4, Limiter: limiter}, jobs, func(_ context.Context, job int) error {
		_, err := fmt.Fprintln(out, "job", job) // your work goes here
		return err
	})
}

// quota returns a Limiter that is shared by every process with the same url.
func quota(ctx context.Context, url string, rate sluice.Rate) (limiter sluice.Limiter, closeAll func(), err error) {
	settings, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, err
	}
	client := redis.NewClient(settings)
	store, err := redislimit.New(client, redislimit.Config{Prefix: "fleet:"})
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	closeAll = func() { store.Close(); client.Close() }

	limiter, err = sluice.ForKey(store, "jobs", sluice.Limit{Algorithm: sluice.TokenBucket, Rate: rate, Burst: 1})
	if err == nil {
		// The limiter would wait a minute for Redis. A mistyped URL should fail now.
		err = client.Ping(ctx).Err()
	}
	if err != nil {
		closeAll()
		return nil, nil, err
	}
	return limiter, closeAll, nil
}
