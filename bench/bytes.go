package main

import (
	"context"
	"io"
	"time"

	juju "github.com/juju/ratelimit"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/meter"
)

// A throttle limits the bytes written to w.
type throttle func(w io.Writer, perSecond, burst int) io.Writer

func byteTables() []table {
	rows := []row{
		{label: "Share of 1 MB/s, Burst 4 KB", unit: percentOf(), goal: between(99, 101)},
		{label: "Longest silence meanwhile", unit: unit{" ms", lower}},
		{label: "Share of 100 MB/s, Burst 32 KB", unit: percentOf(), goal: between(99, 101)},
		{label: "A write of 4 KB that need not wait", unit: nanoseconds()},
	}
	add := func(as func(string, probe) entry, name string, open throttle) {
		addRun(rows[:2], as, name, func(d time.Duration) []float64 { return open.saturate(1e6, 4000, d) })
		addRun(rows[2:3], as, name, func(d time.Duration) []float64 { return open.saturate(1e8, 32_000, d) })
		rows[3].entries = append(rows[3].entries, as(name, open.unhindered()))
	}
	add(ours, "meter.Writer", meterThrottle)
	add(peer, "x/time", xtimeThrottle)
	add(peer, "juju", jujuThrottle)
	return []table{{
		name:  "bytes",
		title: "A limit on bytes",
		about: "One goroutine writes 100 KB at a time. juju is its own Writer. x/time/rate has none, so it waits for each " +
			"Burst of the buffer in turn. meter.Reader paces in the same pieces as the Writer.",
		rounds: 3,
		rows:   rows,
	}}
}

func meterThrottle(w io.Writer, perSecond, burst int) io.Writer {
	return meter.Writer(context.Background(), w, must(meter.New(bucketLimit(sluice.PerSecond(perSecond), burst))))
}

func jujuThrottle(w io.Writer, perSecond, burst int) io.Writer {
	// A quantum for each microsecond is exact at the rates used here.
	return juju.Writer(w, juju.NewBucketWithQuantum(time.Microsecond, int64(burst), int64(perSecond/1e6)))
}

func xtimeThrottle(w io.Writer, perSecond, burst int) io.Writer {
	limit := rate.NewLimiter(rate.Limit(perSecond), burst)
	return writerFunc(func(p []byte) (int, error) {
		for rest := p; len(rest) > 0; {
			n := min(len(rest), burst)
			check(limit.WaitN(context.Background(), n))
			rest = rest[must(w.Write(rest[:n])):]
		}
		return len(p), nil
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// saturate writes for 3d, once the Burst is spent. It returns the percentage of
// the rate that got through, and the longest gap between writes in milliseconds.
func (open throttle) saturate(perSecond, burst int, d time.Duration) []float64 {
	var last time.Time
	var longest time.Duration
	w := open(writerFunc(func(p []byte) (int, error) {
		now := time.Now()
		longest, last = max(longest, now.Sub(last)), now
		return len(p), nil
	}), perSecond, burst)
	buffer := make([]byte, 100_000)
	must(w.Write(buffer))
	start, written := last, 0
	for longest = 0; last.Sub(start) < 3*d; {
		written += must(w.Write(buffer))
	}
	return []float64{100 * float64(written) / last.Sub(start).Seconds() / float64(perSecond), longest.Seconds() * 1000}
}

// unhindered writes to a new throttle before the last one's Burst is spent.
func (open throttle) unhindered() workload {
	const size, burst = 4000, 2e9
	return func() (func(int), func()) {
		buffer := make([]byte, size)
		return inputsOf(burst/size, func(n int) {
			w := open(io.Discard, 1e9, burst)
			for range n {
				must(w.Write(buffer))
			}
		})()
	}
}
