package meter_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

func ExampleMeter_Allow() {
	logins, err := meter.New(sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(3)})
	if err != nil {
		log.Fatal(err)
	}
	for range 4 {
		fmt.Println(logins.Allow())
	}
	// Output:
	// true
	// true
	// true
	// false
}

// A token bucket takes any cost in constant time, so it can pace bytes.
func ExampleMeter_WaitN() {
	bandwidth, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(10 << 20), Burst: 32 << 10})
	if err != nil {
		log.Fatal(err)
	}
	chunk := make([]byte, 64<<10) // it may be larger than Burst
	for range 4 {
		if err := bandwidth.WaitN(context.Background(), len(chunk)); err != nil {
			log.Fatal(err)
		}
		// Write the chunk here.
	}
	fmt.Println(bandwidth.Stats().Admitted, "bytes")
	// Output: 262144 bytes
}

func ExampleMeter_Reserve() {
	reports, err := meter.New(sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(1)})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		r, err := reports.Reserve(1)
		if err != nil {
			log.Fatal(err)
		}
		if delay := r.Delay(); delay > time.Second {
			r.Cancel()
			fmt.Println("come back in", delay.Round(time.Hour))
			continue
		}
		time.Sleep(r.Delay())
		fmt.Println("sent")
	}
	// Output:
	// sent
	// come back in 1h0m0s
	// come back in 1h0m0s
}

func ExampleMeter_TakeAvailable() {
	emails, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerHour(1), Burst: 50})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		fmt.Println("a batch of", emails.TakeAvailable(20))
	}
	// Output:
	// a batch of 20
	// a batch of 20
	// a batch of 10
}

// Each request brings its own limit, and all count together. Background work
// stops at 60 a minute, which keeps the last 40 for urgent requests.
func ExampleStore_dynamicLimits() {
	store, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	handle := func(limit int) bool {
		d, err := store.Take(context.Background(), sluice.Claim{
			Key:   "backend",
			Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerMinute(limit)},
		})
		return err == nil && d.Allowed
	}

	var background, urgent int
	for handle(60) {
		background++
	}
	for handle(100) {
		urgent++
	}
	fmt.Println(background, "background and", urgent, "urgent")
	// Output: 60 background and 40 urgent
}

// A user who is over their own limit spends nothing of the shared one.
func ExampleStore_TakeAll() {
	store, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	for _, user := range []string{"ann", "ann", "bob"} {
		ds, err := store.TakeAll(context.Background(), []sluice.Claim{
			{Key: "site", Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(10)}},
			{Key: "user:" + user, Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(1)}},
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(user, ds[0].Allowed, "site has", ds[0].Remaining)
	}
	// Output:
	// ann true site has 9
	// ann false site has 9
	// bob true site has 8
}
