package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/pool"
)

// Send at most 100 messages a second, and at most 4 at a time.
func Example() {
	ctx := context.Background()
	send := func(context.Context, string) error {
		time.Sleep(20 * time.Millisecond) // the real work
		return nil
	}

	p, err := pool.New(ctx, pool.Config{Workers: 4, Rate: sluice.PerSecond(100)}, send)
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	for _, to := range []string{"ada", "bo", "cy", "di", "ed"} {
		if p.Submit(ctx, to) != nil {
			break // the pool has stopped, and Drain says why
		}
	}
	err = p.Drain(ctx)
	fmt.Println("sent:", p.Stats().Completed, "error:", err)
	// Output: sent: 5 error: <nil>
}

// To run unlike jobs under one limit, make the items functions.
func ExamplePool_closures() {
	ctx := context.Background()
	type job = func(context.Context) error
	run := func(ctx context.Context, j job) error { return j(ctx) }

	p, err := pool.New(ctx, pool.Config{Workers: 2, Rate: sluice.PerSecond(100)}, run)
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	var name string
	var orders int
	err = errors.Join(
		p.Submit(ctx, func(context.Context) error { name = "Ada"; return nil }),
		p.Submit(ctx, func(context.Context) error { orders = 3; return nil }),
		p.Drain(ctx),
	)
	fmt.Println(name, orders, err)
	// Output: Ada 3 <nil>
}

// When a server says to slow down, the whole pool pauses, and the refused item
// goes first afterwards.
func ExamplePool_retryAfter() {
	ctx := context.Background()
	upload := func(ctx context.Context, file string) error {
		fmt.Println(file, "attempt", sluice.Attempt(ctx))
		if file == "b.csv" && sluice.Attempt(ctx) == 1 {
			return sluice.RetryAfter(20*time.Millisecond, errors.New("429 Too Many Requests"))
		}
		return nil
	}

	p, err := pool.New(ctx, pool.Config{Workers: 1, Rate: sluice.PerSecond(100)}, upload)
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	for _, file := range []string{"a.csv", "b.csv", "c.csv"} {
		if p.Submit(ctx, file) != nil {
			break
		}
	}
	fmt.Println("error:", p.Drain(ctx))
	// Output:
	// a.csv attempt 1
	// b.csv attempt 1
	// b.csv attempt 2
	// c.csv attempt 1
	// error: <nil>
}

// What Close returns, followed by what was never accepted, is all that a later
// run has to do.
func ExamplePool_Close() {
	ctx := context.Background()
	run := func(ids []int, save func(context.Context, int) error) (todo []int, err error) {
		p, err := pool.New(ctx, pool.Config{Workers: 1}, save)
		if err != nil {
			return ids, err
		}
		for len(ids) > 0 && p.Submit(ctx, ids[0]) == nil {
			ids = ids[1:]
		}
		err = p.Drain(ctx)
		return append(p.Close(), ids...), err
	}

	space := 2
	save := func(_ context.Context, id int) error {
		if space == 0 {
			return errors.New("disk full")
		}
		space--
		fmt.Println("saved", id)
		return nil
	}

	todo, err := run([]int{1, 2, 3, 4}, save)
	fmt.Println("to do:", todo, "error:", err)

	space = 10
	todo, err = run(todo, save)
	fmt.Println("to do:", todo, "error:", err)
	// Output:
	// saved 1
	// saved 2
	// to do: [3 4] error: disk full
	// saved 3
	// saved 4
	// to do: [] error: <nil>
}

// A crawl in which each host has its own rate. Handlers submit the links that
// they find, and Drain waits for those too.
func ExampleKeyed() {
	ctx := context.Background()
	links := map[string][]string{
		"a.example/":     {"a.example/news", "b.example/"},
		"a.example/news": {"a.example/news/1"},
		"b.example/":     {"b.example/about"},
	}

	var crawl *pool.Keyed[string]
	visit := func(ctx context.Context, page string) error {
		fmt.Println(page)
		for _, link := range links[page] {
			host, _, _ := strings.Cut(link, "/")
			// With the handler's own context, Submit never blocks.
			if err := crawl.Submit(ctx, host, link); err != nil {
				return err
			}
		}
		return nil
	}

	crawl, err := pool.NewKeyed(ctx, pool.Config{Workers: 8}, pool.PerKey{Rate: sluice.PerSecond(100)}, visit)
	if err != nil {
		log.Fatal(err)
	}
	defer crawl.Close()

	err = errors.Join(
		crawl.Override("b.example", pool.PerKey{Rate: sluice.PerSecond(20)}), // its Crawl-delay
		crawl.Submit(ctx, "a.example", "a.example/"),
		crawl.Drain(ctx),
	)
	if err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// a.example/
	// a.example/news
	// a.example/news/1
	// b.example/
	// b.example/about
}

// Results come in the order of the input, whichever finishes first, and end at
// the first failure.
func ExampleMap() {
	stock := map[string]int{"apple": 12, "fig": 3, "plum": 7}
	lookUp := func(_ context.Context, fruit string) (string, error) {
		n, ok := stock[fruit]
		if !ok {
			return "", fmt.Errorf("no %s here", fruit)
		}
		return fmt.Sprint(fruit, ": ", n), nil
	}

	fruits := slices.Values([]string{"apple", "fig", "kiwi", "plum"})
	cfg := pool.Config{Workers: 4, Rate: sluice.PerSecond(100)}
	for line, err := range pool.Map(context.Background(), cfg, fruits, lookUp) {
		if err != nil {
			fmt.Println("error:", err)
			break
		}
		fmt.Println(line)
	}
	// Output:
	// apple: 12
	// fig: 3
	// error: no kiwi here
}

func ExampleEach() {
	var words atomic.Int64
	index := func(_ context.Context, line string) error {
		words.Add(int64(len(strings.Fields(line))))
		return nil
	}

	lines := strings.Lines("one two\nthree\nfour five six\n")
	err := pool.Each(context.Background(), pool.Config{Workers: 4, Rate: sluice.PerSecond(100)}, lines, index)
	fmt.Println("words:", words.Load(), "error:", err)
	// Output: words: 6 error: <nil>
}
