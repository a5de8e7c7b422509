package rulefile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
)

func ExampleLoad() {
	rules, err := rulefile.Load("testdata/rules.yaml")
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range rules {
		fmt.Println(r.Name, r.Limit.Rate, r.Limit.Algorithm)
	}
	// Output:
	// login 5/min sliding-window
	// api 10/s token-bucket
}

func ExampleWatch() {
	limits, err := httplimit.New(httplimit.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer limits.Close()

	// A server runs this in a goroutine, with limits.SetRules as apply.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = rulefile.Watch(ctx, "testdata/rules.yaml", func(rules []httplimit.Rule) error {
		defer stop()
		return limits.SetRules(rules)
	}, func(err error) { log.Print(err) })
	fmt.Println(len(limits.Stats()), "rules;", err)
	// Output: 2 rules; context canceled
}
