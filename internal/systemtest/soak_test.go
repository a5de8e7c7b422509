package systemtest

import (
	"cmp"
	"flag"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/testkit/parts"
)

var (
	soakFor  = flag.Duration("soak", 0, "run the soak this long, not 3s, and stop the process for 2s")
	soakSeed = flag.Uint64("soak.seed", 0, "seed of the soak's choices (default: random)")
)

// TestSoak drives every type on the real clock with random calls. One of each
// lives throughout, to show that it gathers no memory, while short lives come and
// go beside them. The seed fixes each goroutine's choices, not their interleaving.
func TestSoak(t *testing.T) {
	length, seed := cmp.Or(*soakFor, 3*time.Second), cmp.Or(*soakSeed, rand.Uint64())
	if deadline, ok := t.Deadline(); ok {
		length = min(length, time.Until(deadline)*19/20) // go test gives up after ten minutes by default
	}
	t.Logf("-soak %v -soak.seed %d", length.Round(time.Second), seed)
	defer goleak.VerifyNone(t)

	rng, kinds := rand.New(rand.NewPCG(seed, 0)), slices.Sorted(maps.Keys(parts.Kinds()))
	var starts atomic.Int64
	var residents sync.WaitGroup
	retire := make(chan time.Time)
	for _, kind := range kinds {
		r := newRound(t, kind, rng.Uint64(), &starts)
		residents.Go(func() { r.drive(retire) })
	}
	kinds = slices.AppendSeq(kinds, slices.Values(slices.Sorted(maps.Keys(parts.Streams()))))
	rounds := 0
	churn := func() (heap int64) {
		for end := time.Now().Add(length / 2); time.Now().Before(end) && !t.Failed(); rounds++ {
			r := newRound(t, kinds[rounds%len(kinds)], rng.Uint64(), &starts)
			r.mayFail = rng.IntN(2) == 0
			stop := parts.Watchdog(r.name)
			if run := parts.Streams()[r.kind]; run != nil {
				r.stream(run)
			} else {
				r.drive(time.After(upTo(rng, 20*time.Millisecond)))
			}
			stop()
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	warm, last := churn(), churn()
	defer parts.Watchdog("a long life")()
	close(retire)
	residents.Wait()
	t.Logf("%d short lives, %d starts; heap %d KB halfway, %d KB at the end", rounds, starts.Load(), warm>>10, last>>10)
	assert.Less(t, last-warm, int64(4<<20), "the heap grew")
	assert.Positive(t, starts.Load())
}

func upTo(rng *rand.Rand, d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
