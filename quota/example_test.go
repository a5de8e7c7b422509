package quota_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/quota"
)

func Example() {
	q, err := quota.New(quota.Config{Limits: quota.MustParse("10/s, 300/min")})
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()

	for page := range 3 {
		err := q.Do(context.Background(), nil, func(context.Context) error {
			fmt.Println("fetch page", page)
			return nil
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// fetch page 0
	// fetch page 1
	// fetch page 2
}

// A refusal pauses every caller, and the call is then tried again.
func ExampleQuota_Do() {
	q, err := quota.New(quota.Config{Limits: quota.MustParse("100/s")})
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()

	err = q.Do(context.Background(), nil, func(ctx context.Context) error {
		fmt.Println("try", sluice.Attempt(ctx))
		if sluice.Attempt(ctx) == 1 {
			return sluice.RetryAfter(10*time.Millisecond, errors.New("429 Too Many Requests"))
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// try 1
	// try 2
	// <nil>
}

// Each call reserves the most that it can use, and gives back the rest. Otherwise the
// second of these would have to wait for a minute.
func ExampleSettle() {
	q, err := quota.New(quota.Config{Limits: quota.MustParse("500/min, 90k tokens/min")})
	if err != nil {
		log.Fatal(err)
	}
	defer q.Close()

	for _, used := range []int{1200, 800} {
		err := q.Do(context.Background(), quota.Cost{"tokens": 64_000}, func(ctx context.Context) error {
			fmt.Println("the answer took", used, "tokens")
			return quota.Settle(ctx, quota.Cost{"tokens": used})
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// the answer took 1200 tokens
	// the answer took 800 tokens
}

// With a redislimit.Store in place of this one, the two Quotas can be on different machines.
func Example_sharing() {
	store, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	for _, process := range []string{"web", "batch"} {
		q, err := quota.New(quota.Config{Limits: quota.MustParse("1/day"), Store: store, Key: "geocoder"})
		if err != nil {
			log.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		fmt.Println(process, "may call:", q.Wait(ctx) == nil)
		cancel()
		q.Close()
	}
	// Output:
	// web may call: true
	// batch may call: false
}
