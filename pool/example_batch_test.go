package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// One row of the first batch fails for now, and is sent again.
func ExampleNewBatched() {
	ctx := context.Background()
	cfg, batch := pool.Config{Workers: 1, Rate: sluice.PerSecond(100)}, pool.Batch{Size: 3, Linger: time.Minute}
	p, err := pool.NewBatched(ctx, cfg, batch, func(ctx context.Context, rows []string) error {
		fmt.Println(rows)
		errs := make(pool.Errors, len(rows))
		if i := slices.Index(rows, "b"); i >= 0 && sluice.Attempt(ctx) == 1 {
			errs[i] = sluice.Backoff(0, errors.New("the row is locked"))
		}
		return errs
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	for _, row := range []string{"a", "b", "c", "d"} {
		if err := p.Submit(ctx, row); err != nil {
			log.Print(err)
		}
	}
	fmt.Println(p.Drain(ctx))
	// Output:
	// [a b c]
	// [b d]
	// <nil>
}

// The second event waits while the first is tried again.
func ExamplePerKey_ordered() {
	ctx := context.Background()
	hooks, err := pool.NewKeyed(ctx, pool.Config{Workers: 8}, pool.PerKey{Ordered: true}, func(ctx context.Context, event string) error {
		if event == "created" && sluice.Attempt(ctx) == 1 {
			return sluice.Backoff(10*time.Millisecond, errors.New("connection reset"))
		}
		fmt.Println("delivered", event)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer hooks.Close()
	fmt.Println(errors.Join(hooks.Submit(ctx, "shop", "created"), hooks.Submit(ctx, "shop", "paid"), hooks.Drain(ctx)))
	// Output:
	// delivered created
	// delivered paid
	// <nil>
}

func ExampleUnfinished() {
	rows := []string{"a", "b"}
	err := pool.Each(context.Background(), pool.Config{Workers: 1}, slices.Values(rows), func(_ context.Context, row string) error {
		if row == "b" {
			return errors.New("disk full")
		}
		return nil
	})
	fmt.Println(err, pool.Unfinished[string](err))
	// Output: disk full [b]
}

// A Map is the source of an Each, and each has its own workers.
func ExampleMap_pipeline() {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	square := func(_ context.Context, n int) (int, error) { return n * n, nil }
	squares := func(yield func(int) bool) {
		for n, err := range pool.Map(ctx, pool.Config{Workers: 8}, slices.Values([]int{1, 2, 3}), square) {
			if err != nil {
				cancel(err) // Each returns it
				return
			}
			if !yield(n) {
				return
			}
		}
	}
	fmt.Println(pool.Each(ctx, pool.Config{Workers: 1}, squares, func(_ context.Context, n int) error {
		fmt.Println(n)
		return nil
	}))
	// Output:
	// 1
	// 4
	// 9
	// <nil>
}
