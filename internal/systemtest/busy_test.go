package systemtest

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/parts"
)

// A waiter who is preempted between its grant and its reading of the clock starts late
// through no fault of the limiter's, so only bunches that show up time after time count.
func TestWaitersOnABusyMachineDoNotStartTogether(t *testing.T) {
	const most = 1 + 4 // Burst, and 20 ms' worth
	for _, kind := range []string{"Meter", "Gate"} {
		bunch := largestBunch(kind)
		for try := 0; try < 3 && bunch > most; try++ {
			bunch = largestBunch(kind)
		}
		assert.LessOrEqual(t, bunch, most, kind)
	}
}

// largestBunch returns the most waiters at 200/s that start within a millisecond, while
// spinning goroutines hold every processor.
func largestBunch(kind string) (bunch int) {
	var mu sync.Mutex
	var starts []time.Time
	ctx, cancel := context.WithTimeout(context.Background(), 700*time.Millisecond)
	defer cancel()
	p := parts.Kinds()[kind](ctx, parts.Setup{Rate: sluice.PerSecond(200), Burst: 1, Queue: 200, Took: func(int) {
		now := time.Now()
		mu.Lock()
		defer mu.Unlock()
		starts = append(starts, now)
	}})
	defer p.Close()
	var all sync.WaitGroup
	for range 200 {
		all.Go(func() { _ = p.Call(ctx, 0) })
	}
	time.Sleep(20 * time.Millisecond)
	end := time.Now().Add(600 * time.Millisecond)
	for range 16 * runtime.GOMAXPROCS(0) {
		all.Go(func() {
			for time.Now().Before(end) {
				continue
			}
		})
	}
	all.Wait()
	slices.SortFunc(starts, time.Time.Compare)
	for first, last := 0, 0; last < len(starts); last++ {
		for starts[last].Sub(starts[first]) >= time.Millisecond {
			first++
		}
		bunch = max(bunch, last-first+1)
	}
	return bunch
}
