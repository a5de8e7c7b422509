package tokenchan_test

// These tests run on the real clock, and assert only what noise cannot break.

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

func TestNeverOverUnderContention(t *testing.T) {
	allow := func(_ context.Context, b bucket) int {
		if b.Allow() {
			return 1
		}
		return 0
	}
	for name, takes := range map[string][]func(context.Context, bucket) int{
		"Allow":     {allow},
		"every way": {allow, ways["C"], ways["Wait"], ways["WaitN"]},
	} {
		for _, burst := range []int{1, 1000} {
			rate := sluice.PerSecond(100_000)
			b := open(t, full(rate, burst))
			var wg sync.WaitGroup
			var got atomic.Int64
			ctx, cancel := context.WithTimeout(bg, 100*ms)
			for i := range 64 {
				wg.Go(func() {
					for b.age() < 100*ms {
						n := got.Add(int64(takes[i%len(takes)](ctx, b)))
						if most := float64(burst) + earned(rate, b.age()); float64(n) > most {
							t.Errorf("%s, Burst %d: %d tokens, want at most %v", name, burst, n, most)
							return
						}
					}
				})
			}
			wg.Wait()
			cancel()
			assert.Equal(t, uint64(got.Load()), b.Stats().Admitted, name)
			b.Close()
		}
	}
}

func TestRacingAllowsGetExactlyBurst(t *testing.T) {
	for i := range 300 {
		burst := 1 + i%8
		b := open(t, full(sluice.PerHour(1), burst))
		var wg sync.WaitGroup
		for range burst {
			wg.Go(func() { assert.True(t, b.Allow()) })
		}
		b.Stats()
		wg.Wait()
		require.False(t, b.Allow())
	}
}

func TestEveryCloseWaitsForTheFeeder(t *testing.T) {
	for range 2000 {
		b := open(t, full(sluice.PerSecond(1_000_000), 1))
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				b.Close()
				select {
				case <-b.Done():
				default:
					t.Error("Close returned before Done was closed")
				}
			})
		}
		wg.Wait()
	}
}

func TestAllowBesideWaitNWithPlentyLeft(t *testing.T) {
	const calls = 1 << 17
	b := open(t, full(sluice.PerHour(1), 1<<20))
	var wg sync.WaitGroup
	wg.Go(func() {
		for range 4 {
			assert.NoError(t, b.WaitN(bg, calls))
		}
	})
	for range calls {
		b.Allow()
		runtime.Gosched()
	}
	wg.Wait()
	assert.Zero(t, b.Stats().Refused)
}

func TestStatsDoNotCountAFailedWaitN(t *testing.T) {
	b := open(t, full(sluice.PerSecond(1_000_000), 10_000))
	ctx, cancel := context.WithTimeout(bg, 50*ms)
	defer cancel()
	var wg sync.WaitGroup
	wg.Go(func() { assert.ErrorIs(t, b.WaitN(ctx, math.MaxInt), context.DeadlineExceeded) })
	for ctx.Err() == nil {
		b.Stats()
	}
	wg.Wait()
	assert.LessOrEqual(t, b.Stats().Admitted, uint64(1), "only a token seen as it changed hands may count")
}

func TestAHundredThousandWaiters(t *testing.T) {
	waiters := 100_000
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		waiters = 4000 // the race detector makes each goroutine costly
	}
	b := open(t, empty(sluice.PerHour(1), 1))
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	var wg sync.WaitGroup
	for i := range waiters {
		if i%2 == 0 {
			wg.Go(func() { assert.NoError(t, b.Wait(bg)) })
		} else {
			wg.Go(func() { assert.ErrorIs(t, b.Wait(ctx), context.Canceled) })
		}
	}
	awaitWaiting := func(n int) {
		for b.Stats().Waiting != n {
			time.Sleep(ms)
		}
	}
	awaitWaiting(waiters)
	cancel()
	awaitWaiting(waiters / 2)
	require.NoError(t, b.SetRate(sluice.PerSecond(1_000_000)))
	wg.Wait()
	assert.Equal(t, uint64(waiters/2), b.Stats().Admitted)
}

func TestNoWaiterMissesTheMoveToTheChannel(t *testing.T) {
	for range 1000 {
		b := open(t, full(sluice.PerHour(1), 8))
		var wg sync.WaitGroup
		for _, way := range []string{"Wait", "WaitN", "C", "WaitN"} {
			wg.Go(func() { assert.Positive(t, ways[way](bg, b)) })
		}
		wg.Wait()
		require.False(t, b.Allow())
		b.Close()
	}
}

func TestConcurrentRefusalsAreAllCounted(t *testing.T) {
	const callers, calls = 8, 20_000
	b, err := tokenchan.New(tokenchan.Config{Rate: sluice.PerHour(1), StartEmpty: true})
	require.NoError(t, err)
	defer b.Close()
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range calls {
				b.Allow()
			}
		})
	}
	wg.Wait()
	assert.Equal(t, sluice.Stats{Refused: callers * calls}, b.Stats())
}
