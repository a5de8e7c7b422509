package priority_test

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
)

// A Max for each tier is all it takes: each gets its own limit.
func Example() {
	gate, err := priority.NewGate(priority.Limits{Tiers: []priority.Tier{
		{Name: "urgent", Max: sluice.PerSecond(100)},
		{Name: "bulk", Max: sluice.PerHour(20)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer gate.Close()

	fmt.Println("bulk:", gate.Allow("bulk"), gate.Allow("bulk"))
	for i := range 3 {
		if err := gate.Wait(context.Background(), "urgent"); err != nil {
			log.Fatal(err)
		}
		fmt.Println("urgent", i)
	}
	// Output:
	// bulk: true false
	// urgent 0
	// urgent 1
	// urgent 2
}

// Who goes next is decided when a token and a worker are ready, so an urgent item
// passes the bulk items that were queued before it.
func ExampleDispatcher() {
	ctx := context.Background()
	var mail *priority.Dispatcher[string]
	mail, err := priority.New(ctx, priority.Config[string]{
		Limits: priority.Limits{
			Total: sluice.PerSecond(100),
			Tiers: []priority.Tier{{Name: "urgent"}, {Name: "bulk", Min: sluice.PerSecond(10)}},
		},
		Workers: 1,
	}, func(ctx context.Context, subject string) error {
		fmt.Println(subject)
		if subject == "newsletter 1" {
			return mail.Submit(ctx, "urgent", "password reset")
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer mail.Close()

	for i := range 3 {
		if err := mail.Submit(ctx, "bulk", fmt.Sprint("newsletter ", i+1)); err != nil {
			log.Fatal(err)
		}
	}
	if err := mail.Drain(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// newsletter 1
	// password reset
	// newsletter 2
	// newsletter 3
}

// A Max of 0 pauses a tier, and MaxWait sheds what goes stale meanwhile.
func ExampleDispatcher_SetLimits() {
	ctx := context.Background()
	limits := priority.Limits{Tiers: []priority.Tier{
		{Name: "page", Max: sluice.PerSecond(100)},
		{Name: "prefetch", Max: sluice.PerSecond(20), MaxWait: 10 * time.Millisecond},
	}}
	d, err := priority.New(ctx, priority.Config[string]{
		Limits:  limits,
		Workers: 4,
		OnDrop:  func(tier, path string, why error) { fmt.Println(tier, path, why) },
	}, func(_ context.Context, path string) error {
		fmt.Println("fetched", path)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()

	limits.Tiers[1].Max = sluice.PerSecond(0)
	if err := d.SetLimits(limits); err != nil {
		log.Fatal(err)
	}
	if err := d.Submit(ctx, "prefetch", "/next"); err != nil {
		log.Fatal(err)
	}
	if err := d.Drain(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: prefetch /next sluice: dropped
}

// A batch job takes what the interactive callers of the same Gate leave, and
// never less than its Min.
func ExampleGate_Tier() {
	gate, err := priority.NewGate(priority.Limits{
		Total: sluice.PerSecond(200),
		Tiers: []priority.Tier{{Name: "interactive"}, {Name: "batch", Min: sluice.PerSecond(20)}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer gate.Close()
	batch, err := gate.Tier("batch")
	if err != nil {
		log.Fatal(err)
	}

	rows := slices.Values([]string{"ada", "grace", "edsger"})
	err = pool.Each(context.Background(), pool.Config{Workers: 1, Limiter: batch}, rows, func(_ context.Context, row string) error {
		fmt.Println("indexed", row)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// indexed ada
	// indexed grace
	// indexed edsger
}
