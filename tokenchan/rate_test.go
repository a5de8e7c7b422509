package tokenchan_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

var rates = []sluice.Rate{
	sluice.Every(365 * 24 * time.Hour), sluice.Every(24 * time.Hour), {N: 10, Per: 13 * time.Second},
	sluice.PerSecond(3), sluice.PerSecond(999), sluice.PerSecond(1000), sluice.PerSecond(1001),
	sluice.PerSecond(1500), sluice.PerSecond(30_000), sluice.PerSecond(1_000_000),
}

func interval(r sluice.Rate) time.Duration { return r.Per / time.Duration(r.N) }

// grain is how long tokens may be held to arrive together.
func grain(r sluice.Rate) time.Duration {
	if interval(r) < ms {
		return ms
	}
	return 0
}

func TestCallersWhoKeepWaitingGetTheFullRate(t *testing.T) {
	for name, take := range ways {
		for _, rate := range rates {
			for _, c := range []struct{ burst, callers int }{{1, 1}, {1, 20}, {50, 3}} {
				exactly(t, full(rate, c.burst), func(t *testing.T, b bucket) {
					var wg sync.WaitGroup
					var got atomic.Int64
					for range c.callers {
						wg.Go(func() {
							for n := take(bg, b); n > 0; n = take(bg, b) {
								got.Add(int64(n))
							}
						})
					}
					b.until(max(100*interval(rate), 5*ms))
					b.Close()
					wg.Wait()
					most := float64(c.burst) + earned(rate, b.age())
					least := most - earned(rate, grain(rate)) - 3 // a WaitN holds two, and one is on its way
					if got := float64(got.Load()); got < least || got > most {
						t.Errorf("%s at %v, %+v: got %v, want %v to %v", name, rate, c, got, least, most)
					}
				})
			}
		}
	}
}

func TestNoSpanHoldsMoreThanBurstPlusRate(t *testing.T) {
	for seed := range uint64(100) {
		rate, burst := rates[seed%uint64(len(rates))], []int{1, 2, 7}[seed%3]
		exactly(t, full(rate, burst), func(t *testing.T, b bucket) {
			var (
				wg     sync.WaitGroup
				mu     sync.Mutex
				grants []time.Duration
			)
			for caller := range 1 + seed%4 {
				rng := rand.New(rand.NewPCG(seed, caller))
				wg.Go(func() {
					for range 20 {
						time.Sleep(time.Duration(rng.Int64N(int64(max(interval(rate), grain(rate))) * 3)))
						for range rng.IntN(3 * burst) {
							if takeSomehow(rng, b, rate) {
								mu.Lock()
								grants = append(grants, b.age())
								mu.Unlock()
							}
						}
						if b.age() > 100*365*24*time.Hour {
							return // the clock has only so many years
						}
					}
				})
			}
			wg.Wait()
			require.NotEmpty(t, grants)
			// The span from grant i to grant j is over by ahead(j) - ahead(i) + 1 - Burst.
			lowest := math.Inf(1)
			for i, at := range grants {
				ahead := float64(i) - earned(rate, at)
				lowest = min(lowest, ahead)
				require.LessOrEqual(t, ahead-lowest+1, float64(burst)+earned(rate, grain(rate))+1e-9, "seed %d, at %v", seed, at)
			}
		})
	}
}

// takeSomehow makes one random call, and reports whether it got a token.
func takeSomehow(rng *rand.Rand, b bucket, rate sluice.Rate) bool {
	ctx, cancel := context.WithTimeout(bg, time.Duration(rng.Int64N(int64(2*interval(rate)))))
	defer cancel()
	switch rng.IntN(6) {
	case 0:
		b.Stats()
	case 1:
		_ = b.WaitN(ctx, math.MaxInt) // collects, fails and puts back
	case 2:
		return b.Allow()
	case 3:
		return ways["C"](ctx, b) > 0
	default:
		return b.Wait(ctx) == nil
	}
	return false
}

func TestMatchesAnIdealBucket(t *testing.T) {
	const token = time.Second // the level's unit, so that N/s adds N for each nanosecond
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		burst := 1 + rng.IntN(6)
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			exactly(t, full(sluice.PerSecond(8), burst), func(t *testing.T, b bucket) {
				brim := time.Duration(burst) * token
				n, level := 8, brim
				pass := func(d time.Duration) {
					b.until(b.age() + d)
					level = min(level+d*time.Duration(n), brim)
				}
				for range 300 {
					switch op := rng.IntN(8); {
					case op == 0:
						n = []int{0, 1, 2, 8, 64}[rng.IntN(5)]
						require.NoError(t, b.SetRate(sluice.PerSecond(n)))
					case op == 1:
						b.Stats()
					case op == 2:
						pass(time.Duration(rng.IntN(700)) * ms)
					case op == 3 && n > 0:
						cost := time.Duration(1 + rng.IntN(2*burst))
						want := b.age() + max(cost*token-level, 0)/time.Duration(n)
						require.NoError(t, b.WaitN(bg, int(cost)))
						require.Equal(t, want, b.age())
						level = max(level-cost*token, 0)
						pass(ms - b.age()%ms) // whole milliseconds keep the division exact
					default:
						want := n > 0 && level >= token
						require.Equal(t, want, b.Allow(), "at %v", b.age())
						if want {
							level -= token
						}
					}
				}
			})
		})
	}
}

func TestABatchIsAtMostAMillisecondsWorth(t *testing.T) {
	for at := ms; at < 3*ms; at += ms / 10 {
		exactly(t, empty(sluice.PerSecond(10_000), 1), func(t *testing.T, b bucket) {
			b.until(at)
			require.LessOrEqual(t, b.takeAll(), 1+10, "at %v", at)
		})
	}
}
