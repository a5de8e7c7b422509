package tokenchan_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

// Call Wait before each unit of work. Any number of goroutines may share a bucket.
func Example() {
	bucket, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerSecond(100)})
	if err != nil {
		log.Fatal(err)
	}
	defer bucket.Close()

	for _, user := range []string{"ada", "grace", "edsger"} {
		if err := bucket.Wait(context.Background()); err != nil {
			log.Fatal(err)
		}
		fmt.Println("mail", user) // 10 ms apart
	}
	// Output:
	// mail ada
	// mail grace
	// mail edsger
}

// Allow suits work that is better skipped than delayed.
func ExampleBucket_Allow() {
	alerts, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerHour(1), Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer alerts.Close()

	for range 5 {
		if alerts.Allow() {
			fmt.Println("disk full")
		}
	}
	fmt.Println("suppressed:", alerts.Stats().Refused)
	// Output:
	// disk full
	// disk full
	// suppressed: 3
}

// A token is a channel receive, so it can be one case among others. C is never
// closed: Done says that the bucket has been.
func ExampleBucket_C() {
	bucket, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerHour(1), Burst: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer bucket.Close()

	for {
		select {
		case <-bucket.C():
			fmt.Println("poll")
		case <-time.After(200 * time.Millisecond):
			fmt.Println("no token soon")
			return
		case <-bucket.Done():
			return
		}
	}
	// Output:
	// poll
	// poll
	// no token soon
}

// A WaitN that fails puts its tokens back.
func ExampleBucket_WaitN() {
	rows, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerHour(100), Burst: 100})
	if err != nil {
		log.Fatal(err)
	}
	defer rows.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	if err := rows.WaitN(ctx, 500); errors.Is(err, context.DeadlineExceeded) {
		fmt.Println("no time for 500 rows")
	}
	if err := rows.WaitN(context.Background(), 100); err == nil {
		fmt.Println("insert 100 rows")
	}
	// Output:
	// no time for 500 rows
	// insert 100 rows
}

// A rate of 0 pauses the bucket, and it keeps its tokens for later.
func ExampleBucket_SetRate() {
	bucket, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerSecond(10)})
	if err != nil {
		log.Fatal(err)
	}
	defer bucket.Close()

	for _, rate := range []sluice.Rate{sluice.PerSecond(0), sluice.PerSecond(50)} {
		if err := bucket.SetRate(rate); err != nil {
			log.Fatal(err)
		}
		fmt.Println(rate, bucket.Allow())
	}
	// Output:
	// 0/s false
	// 50/s true
}
