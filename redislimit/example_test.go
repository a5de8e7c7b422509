package redislimit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit"
)

// connect stands in for redis.NewClient with the address of your server.
func connect() (client *redis.Client, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	client = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return client, func() { client.Close(); server.Close() }
}

func ExampleStore() {
	client, stop := connect()
	defer stop()
	store, err := redislimit.New(client, redislimit.Config{Prefix: "shop:", Timeout: 2 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	logins := sluice.Limit{Algorithm: sluice.SlidingLog, Rate: sluice.PerMinute(2)}
	for range 3 {
		d, err := store.Take(context.Background(), sluice.Claim{Key: "login:ada", Limit: logins})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Allowed, d.Remaining)
	}
	// Output:
	// true 1
	// true 0
	// false 0
}

func ExampleReplica() {
	client, stop := connect()
	defer stop()
	replica, err := redislimit.NewReplica(client, redislimit.ReplicaConfig{Replicas: 3, SyncEvery: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	defer replica.Close()

	// Until its next exchange with Redis, it admits a tenth of the limit.
	daily := sluice.Limit{Algorithm: sluice.SlidingWindow, Rate: sluice.Rate{N: 1000, Per: 24 * time.Hour}}
	for range 500 {
		if _, err := replica.Take(context.Background(), sluice.Claim{Key: "ada", Limit: daily}); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(replica.Stats().Admitted)
	// Output: 100
}
