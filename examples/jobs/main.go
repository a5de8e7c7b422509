// Jobs runs three tiers of work against one upstream quota. A bulk flood takes
// whatever the others leave, and gives it back whenever urgent work arrives.
// Read tiers.go first.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	quota := flag.Int("quota", 100, "calls a second that the upstream allows, from 10 to 10000")
	seconds := flag.Int("seconds", 10, "how long to run")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *quota, *seconds, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "jobs:", err)
		os.Exit(1)
	}
}
