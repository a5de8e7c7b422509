package sluice_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// With a redislimit.Store in place of this one, many machines share the limit.
func ExampleForKey() {
	store, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	limit := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(100), Burst: 2}
	limiter, err := sluice.ForKey(store, "api.example.com", limit)
	if err != nil {
		log.Fatal(err)
	}
	for page := range 3 {
		if err := limiter.Wait(context.Background()); err != nil {
			log.Fatal(err)
		}
		fmt.Println("fetch page", page)
	}
	// Output:
	// fetch page 0
	// fetch page 1
	// fetch page 2
}
