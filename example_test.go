package sluice_test

import (
	"flag"
	"fmt"

	"github.com/sluice/sluice"
)

func ExampleParseRate() {
	for _, text := range []string{"100/s", "0.5/s", "60 per Minute", "1,000/s", "1.000/s"} {
		rate, err := sluice.ParseRate(text)
		fmt.Println(rate, err)
	}
	// Output:
	// 100/s <nil>
	// 1/2s <nil>
	// 60/min <nil>
	// 1000/s <nil>
	// unset sluice: invalid rate "1.000/s": "1.000" could be 1 or 1000: write the one you mean
}

// A Rate can be a command-line flag, or a field in JSON or YAML.
func ExampleRate_flag() {
	var rate sluice.Rate
	flags := flag.NewFlagSet("crawl", flag.ContinueOnError)
	flags.TextVar(&rate, "rate", sluice.PerSecond(1), "requests to each host")
	if err := flags.Parse([]string{"-rate", "5/10m"}); err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(rate.N, "in", rate.Per)
	// Output: 5 in 10m0s
}
