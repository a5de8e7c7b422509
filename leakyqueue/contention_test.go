package leakyqueue_test

// These tests run on the real clock, and assert only what noise cannot break.

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestPushesRacingTheEndLoseNothing(t *testing.T) {
	const pushers = 50
	rate := sluice.PerSecond(100_000)
	for round := range 40 {
		q := open(t, rate, []int{1, 2, 64}[round%3])
		var (
			wg       sync.WaitGroup
			accepted [pushers]int // pusher p's items are p, p+pushers, and so on
			returned [2][]int
			out      []int
		)
		for p := range pushers {
			push := func(v int) error { return q.Push(bg, v) }
			if p%10 == 0 {
				push = q.TryPush
			}
			wg.Go(func() {
				for {
					switch err := push(p + accepted[p]*pushers); {
					case err == nil:
						accepted[p]++
					case errors.Is(err, sluice.ErrFull):
						runtime.Gosched()
					default:
						assert.ErrorIs(t, err, sluice.ErrClosed)
						return
					}
				}
			})
		}
		for v := range q.Out() {
			out = append(out, v)
			assert.LessOrEqual(t, float64(len(out)), 1+earned(rate, q.age()))
			if len(out) == 1+5*round {
				wg.Go(func() { _ = q.Drain(bg) }) // either it or a Close may win
				for i := range round / 3 % 3 {
					wg.Go(func() { returned[i] = q.Close() })
				}
			}
		}
		wg.Wait()

		require.True(t, returned[0] == nil || returned[1] == nil, "both Closes returned items")
		var seen [pushers]int
		all := slices.Concat(out, returned[0], returned[1])
		for _, v := range all {
			require.Equal(t, seen[v%pushers], v/pushers, "pusher %d", v%pushers)
			seen[v%pushers]++
		}
		require.Equal(t, accepted, seen)
		s := q.Stats()
		assert.Equal(t, uint64(len(all)), s.Admitted)
		assert.Equal(t, uint64(len(out)), s.Completed)
	}
}

func TestRacingTryPushesFillExactlyCapacity(t *testing.T) {
	for i := range 300 {
		capacity := 1 + i%4
		q := open(t, sluice.PerHour(1), capacity)
		var wg sync.WaitGroup
		var accepted atomic.Int32
		for range capacity + i%3 {
			wg.Go(func() {
				if q.TryPush(i) == nil {
					accepted.Add(1)
				}
			})
		}
		wg.Wait()
		require.Equal(t, capacity, int(accepted.Load()))
		require.Len(t, q.Close(), capacity)
	}
}
