package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// One row fails once and is tried again later. Another is bad, and is reported.
func ExampleConfig_onError() {
	cfg := pool.Config{Workers: 2, Rate: sluice.PerSecond(500), OnError: func(e *sluice.ItemError) error {
		fmt.Printf("skipped %q: %v\n", e.Item, e.Err)
		return nil // go on
	}}
	err := pool.Each(context.Background(), cfg, slices.Values([]string{"1", "two", "3"}), func(ctx context.Context, row string) error {
		if row == "3" && sluice.Attempt(ctx) == 1 {
			return sluice.Backoff(10*time.Millisecond, errors.New("connection reset"))
		}
		_, err := strconv.Atoi(row)
		return err
	})
	fmt.Println(err)
	// Output:
	// skipped "two": strconv.Atoi: parsing "two": invalid syntax
	// <nil>
}

// A caller who stops waiting uses no token.
func ExamplePool_Do() {
	p, err := pool.New(context.Background(), pool.Config{Workers: 4, Rate: sluice.PerMinute(1)}, func(_ context.Context, name string) error {
		fmt.Println("rendering", name)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	fmt.Println(p.Do(context.Background(), "invoice"))
	impatient, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	fmt.Println(p.Do(impatient, "receipt"))
	// Output:
	// rendering invoice
	// <nil>
	// context deadline exceeded
}

// On Ctrl-C, running calls finish and the rest come back for a later run.
func ExamplePool_Shutdown() {
	ctx, interrupt := signal.NotifyContext(context.Background(), os.Interrupt)
	defer interrupt()

	// Given ctx itself, the signal would cancel the handlers.
	p, err := pool.New(context.WithoutCancel(ctx), pool.Config{Workers: 1, Rate: sluice.PerMinute(1)}, func(ctx context.Context, row int) error {
		time.AfterFunc(0, interrupt) // stands in for the user
		fmt.Println("wrote row", row, ctx.Err())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for row := range 3 {
		if err := p.Submit(context.Background(), row); err != nil {
			log.Fatal(err)
		}
	}
	if p.Drain(ctx) != nil {
		grace, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		fmt.Println("shutdown:", p.Shutdown(grace))
	}
	fmt.Println("still to do:", p.Close())
	// Output:
	// wrote row 0 <nil>
	// shutdown: <nil>
	// still to do: [1 2]
}
