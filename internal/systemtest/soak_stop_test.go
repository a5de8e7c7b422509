//go:build unix

package systemtest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/parts"
)

// stopEnv tells a test binary that it is the child, and how long it will be stopped.
const stopEnv = "SLUICE_TEST_STOP"

// TestSoakNoFloodAfterAStop stops a process in which every type has a backlog, as
// a debugger, a suspended laptop or a migrated machine would.
func TestSoakNoFloodAfterAStop(t *testing.T) {
	defer parts.Watchdog(t.Name())()
	if stop, err := time.ParseDuration(os.Getenv(stopEnv)); err == nil {
		beStopped(t, stop)
		return
	}
	stop := 300 * time.Millisecond
	if *soakFor > 0 {
		stop = 2 * time.Second
	}
	child := exec.Command(parts.Must(os.Executable()), "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), stopEnv+"="+stop.String())
	child.Stderr = os.Stderr
	in, out := parts.Must(child.StdinPipe()), bufio.NewReader(parts.Must(child.StdoutPipe()))
	require.NoError(t, child.Start())
	defer func() { _ = child.Process.Kill() }() // in case it is left stopped

	ready, _ := out.ReadString('\n') // any other line is the start of its failure
	if ready == "ready\n" {
		require.NoError(t, child.Process.Signal(syscall.SIGSTOP))
		time.Sleep(stop)
		require.NoError(t, child.Process.Signal(syscall.SIGCONT))
	}
	require.NoError(t, in.Close())
	report := parts.Must(io.ReadAll(out))
	require.NoError(t, child.Wait(), "%s%s", ready, report)
	require.Equal(t, "ready\n", ready)
}

// beStopped keeps every paced type busy until a while after its input is closed.
func beStopped(t *testing.T, stop time.Duration) {
	const (
		perSecond, callers = 1000, 4
		// The starts that callers have yet to record; and Burst with 20 ms of late
		// tokens twice, since the stop may fall in the middle of such a batch.
		mostAhead = callers + 2*(1+20)
	)
	ctx, cancel := context.WithCancel(context.Background())
	var (
		wg     sync.WaitGroup
		mu     sync.Mutex
		starts = make(map[string][]time.Time)
	)
	for kind, open := range parts.Kinds() {
		record := func(int) {
			mu.Lock()
			defer mu.Unlock()
			starts[kind] = append(starts[kind], time.Now())
		}
		p := open(ctx, parts.Setup{
			Rate: sluice.PerSecond(perSecond), Burst: 1, Workers: callers, Queue: 5000, Took: record, Drop: func(int) {},
			Handle: func(ctx context.Context, id int) error {
				if !parts.SharesStart(ctx) {
					record(id)
				}
				return nil
			},
		})
		defer p.Consumer.Wait()
		defer p.Close()
		if p.Unpaced {
			continue
		}
		mu.Lock()
		starts[kind] = nil
		mu.Unlock()
		for i := range callers {
			wg.Go(func() {
				for p.Call(ctx, 2*i) == nil { // even, which is the tier that never drops
					continue
				}
			})
		}
	}
	awaitStarts := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		for kind := range starts {
			for want := len(starts[kind]) + n; len(starts[kind]) < want; mu.Lock() {
				mu.Unlock()
				time.Sleep(time.Millisecond)
			}
		}
	}
	awaitStarts(2)
	fmt.Println("ready")
	parts.Must(io.ReadAll(os.Stdin))
	awaitStarts(mostAhead)
	cancel()
	wg.Wait()

	mu.Lock()
	defer mu.Unlock()
	for kind, times := range starts {
		var gap time.Duration
		lowest, worst := math.Inf(1), 0.0
		for i, at := range times {
			ahead := float64(i) - at.Sub(times[0]).Seconds()*perSecond
			lowest = min(lowest, ahead)
			worst, gap = max(worst, ahead-lowest+1), max(gap, at.Sub(times[max(i-1, 0)]))
		}
		assert.Greater(t, gap, stop/2, "%s never saw the stop", kind)
		assert.LessOrEqual(t, worst, float64(mostAhead), "%s flooded", kind)
	}
}
