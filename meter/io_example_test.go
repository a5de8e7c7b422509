package meter_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// A download is held to a megabyte a second.
func ExampleReader() {
	bandwidth, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1 << 20), Burst: 32 << 10})
	if err != nil {
		log.Fatal(err)
	}
	body := strings.NewReader(strings.Repeat("x", 100_000))
	n, err := io.Copy(io.Discard, meter.Reader(context.Background(), body, bandwidth))
	fmt.Println(n, err, bandwidth.Stats().Admitted)
	// Output: 100000 <nil> 100000
}

// Text is passed on as a slow terminal would show it, though it is written at once.
func ExampleWriter() {
	baud, err := meter.New(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(960), Burst: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(meter.Writer(context.Background(), os.Stdout, baud), "one byte at a time")
	// Output: one byte at a time
}
