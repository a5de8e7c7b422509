package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheTableGivesMediansBesideTheBestPeerAndMarksALoss(t *testing.T) {
	var table [][]string
	for _, r := range parse(`goos: linux
BenchmarkTake/keys=1/by=sluice-2     	 100	  900.0 ns/op	  60.00 B/key
BenchmarkTake/keys=1/by=go-limiter-2 	 100	   2000 ns/op	  30.00 B/key
BenchmarkTake/keys=1/by=slow-2       	 100	   9000 ns/op	  90.00 B/key
BenchmarkTake/keys=1/by=sluice-2     	 100	   1000 ns/op	  60.00 B/key
BenchmarkTake/keys=1/by=sluice-2     	 100	   5000 ns/op	  60.00 B/key
BenchmarkStats/by=sluice             	   1	46000000 ns/op
PASS`) {
		table = append(table, r.cells())
	}
	assert.Equal(t, [][]string{
		{"Take keys=1", "1 µs", "go-limiter 2 µs", "2.00×"},
		{"Take keys=1, B/key", "60", "go-limiter 30", "**0.50×**"},
		{"Stats", "46 ms", "", ""},
	}, table)
}
