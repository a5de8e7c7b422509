package meter_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// Peek shows what is left without using any, and Reset forgives a key.
func ExampleStore_Peek() {
	ctx := context.Background()
	store, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	login := sluice.Claim{Key: "login:ann", Limit: sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.PerHour(5)}}
	show := func() {
		if d, err := store.Peek(ctx, login); err == nil {
			fmt.Println(d.Remaining, "tries left")
		}
	}
	if _, err := store.Take(ctx, login); err == nil {
		show()
	}
	if err := store.Reset(ctx, login); err == nil { // the password was right
		show()
	}
	// Output:
	// 4 tries left
	// 5 tries left
}
