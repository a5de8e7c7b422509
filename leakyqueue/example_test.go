package leakyqueue_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
)

// A burst goes in, and a steady stream comes out.
func Example() {
	ctx := context.Background()
	queue, err := leakyqueue.New[string](leakyqueue.Config{Rate: sluice.PerSecond(100), Capacity: 50})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()

	var consumer sync.WaitGroup
	consumer.Go(func() {
		for event := range queue.Out() { // 10 ms apart, until the queue ends
			fmt.Println("send", event)
		}
	})

	for _, event := range []string{"created", "paid", "shipped"} {
		if err := queue.Push(ctx, event); err != nil {
			log.Fatal(err)
		}
	}
	if err := queue.Drain(ctx); err != nil {
		log.Fatal(err)
	}
	consumer.Wait()
	// Output:
	// send created
	// send paid
	// send shipped
}

// TryPush sheds load instead of slowing the producer down.
func ExampleQueue_TryPush() {
	queue, err := leakyqueue.New[int](leakyqueue.Config{Rate: sluice.PerSecond(1), Capacity: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer queue.Close()

	for id := 1; id <= 4; id++ {
		if err := queue.TryPush(id); errors.Is(err, sluice.ErrFull) {
			fmt.Println("no room for", id)
		}
	}
	// Output:
	// no room for 3
	// no room for 4
}

// Close hands back what was not delivered, so that it can be saved for the next run.
func ExampleQueue_Close() {
	queue, err := leakyqueue.New[string](leakyqueue.Config{Rate: sluice.PerHour(1), Capacity: 10})
	if err != nil {
		log.Fatal(err)
	}
	for _, report := range []string{"monday", "tuesday", "wednesday"} {
		if err := queue.TryPush(report); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("sent:", <-queue.Out())
	fmt.Println("still to do:", queue.Close())
	// Output:
	// sent: monday
	// still to do: [tuesday wednesday]
}
