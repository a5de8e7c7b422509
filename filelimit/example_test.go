package filelimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/filelimit"
	"github.com/sluice/sluice/quota"
)

// Each run of a job goes on from what the earlier ones used, and leaves when the quota is spent.
func Example() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)

	run := func(calls int) (made int, err error) {
		store, err := filelimit.Open(filepath.Join(folder, "limits"))
		if err != nil {
			return 0, err
		}
		defer store.Close()
		q, err := quota.New(quota.Config{Limits: quota.MustParse("5/day"), Store: store, Key: "geocoder", MaxWait: time.Minute})
		if err != nil {
			return 0, err
		}
		defer q.Close()
		for made < calls && err == nil {
			err = q.Do(context.Background(), nil, func(context.Context) error { made++; return nil })
		}
		return made, err
	}
	for range 3 {
		made, err := run(3)
		fmt.Println(made, "made; spent:", errors.Is(err, sluice.ErrDropped))
	}
	// Output:
	// 3 made; spent: false
	// 2 made; spent: true
	// 0 made; spent: true
}

// A script that runs every minute sends at most one alert an hour.
func ExampleStore_Take() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)

	store, err := filelimit.Open(filepath.Join(folder, "alerts"))
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	alert := sluice.Claim{Key: "disk-full", Limit: sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerHour(1)}}
	for range 2 {
		d, err := store.Take(context.Background(), alert)
		fmt.Println(d.Allowed, d.RetryAfter.Round(time.Hour), err)
	}
	// Output:
	// true 0s <nil>
	// false 1h0m0s <nil>
}
