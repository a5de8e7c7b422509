package tokenchan_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/tokenchan"
)

func TestBadSettingsNameTheField(t *testing.T) {
	names := func(err error, field string) {
		t.Helper()
		require.ErrorIs(t, err, sluice.ErrInvalid)
		require.ErrorContains(t, err, field)
	}
	b := open(t, full(sluice.PerHour(1), 1))
	for _, r := range []sluice.Rate{
		{}, {N: 1}, {N: 1, Per: -1}, {Per: -1}, {N: math.MaxInt, Per: 1},
		sluice.PerSecond(-1), sluice.PerSecond(10_000_001), sluice.PerSecond(2e9),
	} {
		_, err := tokenchan.New(full(r, 1))
		names(err, "Rate")
		names(b.SetRate(r), "Rate")
	}
	_, err := tokenchan.New(full(sluice.PerSecond(0), 1))
	names(err, "Rate")
	for _, burst := range []int{-1, 1<<20 + 1, math.MaxInt} {
		_, err := tokenchan.New(full(sluice.PerSecond(1), burst))
		names(err, "Burst")
	}
	names(b.WaitN(bg, -1), "n")
	assert.Equal(t, 1, b.takeAll(), "the bucket is as it was")
}

func TestNewBucketHoldsExactlyBurst(t *testing.T) {
	for cfg, want := range map[tokenchan.Config]int{
		full(sluice.PerHour(1), 0):                1,
		full(sluice.PerHour(1), 1):                1,
		full(sluice.PerHour(1), 2):                2,
		full(sluice.Every(math.MaxInt64), 7):      7,
		full(sluice.PerSecond(10_000_000), 1<<20): 1 << 20,
		empty(sluice.PerHour(1), 5):               0,
	} {
		exactly(t, cfg, func(t *testing.T, b bucket) { assert.Equal(t, want, b.takeAll(), "%+v", cfg) })
	}
}

func TestIdlingEarnsNoMoreThanBurst(t *testing.T) {
	exactly(t, full(sluice.PerSecond(1), 3), func(t *testing.T, b bucket) {
		b.until(30 * time.Second)
		for i := range 10 {
			require.NoError(t, b.Wait(bg))
			assert.Equal(t, time.Duration(30+max(i-2, 0))*time.Second, b.age())
		}
	})
	for _, perSecond := range []int{1, 1000, 1500, 100_000} {
		for _, burst := range []int{1, 2, 50} {
			exactly(t, empty(sluice.PerSecond(perSecond), burst), func(t *testing.T, b bucket) {
				require.NoError(t, b.WaitN(bg, 200))
				b.until(time.Hour)
				assert.Equal(t, burst, b.takeAll(), "%d/s", perSecond)
			})
		}
	}
}

func TestWatchingEarnsNothing(t *testing.T) {
	rate := sluice.PerSecond(10_000)
	for name, watch := range map[string]func(bucket){
		"Stats":         func(b bucket) { b.Stats() },
		"the same rate": func(b bucket) { _ = b.SetRate(rate) },
	} {
		exactly(t, empty(rate, 1), func(t *testing.T, b bucket) {
			require.NoError(t, b.Wait(bg))
			for b.age() < 100*ms {
				watch(b)
				b.until(b.age() + ms/10)
			}
			assert.Equal(t, 1, b.takeAll(), name)
		})
	}
}

// A free-running ticker would grant the second token a millisecond after the first.
func TestIntervalStartsWhenAFullBucketIsTapped(t *testing.T) {
	for _, burst := range []int{1, 4} {
		exactly(t, full(sluice.PerSecond(1), burst), func(t *testing.T, b bucket) {
			b.until(999 * ms)
			for range burst {
				<-b.C()
			}
			assert.Equal(t, 999*ms, b.age())
			<-b.C()
			assert.Equal(t, 1999*ms, b.age())
		})
	}
}

func TestIdleBucketsDoNotWake(t *testing.T) {
	wakes := func() (n uint64) { // a sample of the times that a goroutine was scheduled
		s := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
		metrics.Read(s)
		for _, count := range s[0].Value.Float64Histogram().Counts {
			n += count
		}
		return n
	}
	synctest.Test(t, func(t *testing.T) {
		for i := range 1000 {
			switch b := open(t, full(sluice.PerSecond(1000<<(i%2*5)), 1+i%5)); i % 3 {
			case 1:
				b.takeAll()
			case 2:
				b.takeAll()
				require.NoError(t, b.SetRate(sluice.PerSecond(0)))
			}
		}
		time.Sleep(10 * ms)
		before := wakes()
		time.Sleep(time.Second)
		require.Less(t, wakes()-before, uint64(100))
		time.Sleep(100 * 365 * 24 * time.Hour) // would not end if even a slow timer ran
	})
}

func TestCloseWakesEveryWaiter(t *testing.T) {
	exactly(t, empty(sluice.PerHour(1), 1), func(t *testing.T, b bucket) {
		var waiters []<-chan outcome
		for i := range 100 {
			waiters = append(waiters, b.join(bg, 1+i/50*(i%3)))
		}
		b.Close()
		b.Close()
		for _, w := range waiters {
			assert.Equal(t, outcome{0, sluice.ErrClosed}, <-w)
		}
		assert.Equal(t, sluice.Stats{}, b.Stats())
	})
}

func TestClosedBucketGrantsNothing(t *testing.T) {
	for _, cfg := range []tokenchan.Config{
		full(sluice.PerSecond(1), 1), full(sluice.PerSecond(1), 100), full(sluice.PerSecond(100_000), 1),
	} {
		t.Run(fmt.Sprint(cfg), func(t *testing.T) {
			exactly(t, cfg, func(t *testing.T, b bucket) {
				require.NoError(t, b.WaitN(bg, 2))
				b.Close()
				<-b.Done()
				assert.False(t, b.Allow())
				require.ErrorIs(t, b.Wait(bg), sluice.ErrClosed)
				require.ErrorIs(t, b.WaitN(bg, 2), sluice.ErrClosed)
				require.ErrorIs(t, b.SetRate(cfg.Rate), sluice.ErrClosed)
				select {
				case <-b.C():
					t.Error("C is closed, or holds a token")
				case <-time.After(time.Hour):
				}
				assert.Equal(t, uint64(2), b.Stats().Admitted)
			})
		})
	}
}

func TestStats(t *testing.T) {
	exactly(t, full(sluice.PerSecond(1), 3), func(t *testing.T, b bucket) {
		assert.Equal(t, sluice.Stats{}, b.Stats())
		<-b.C()
		require.NoError(t, b.Wait(bg))
		assert.Equal(t, 1, b.takeAll())
		b.join(bg, 2)
		b.join(bg, 1)
		b.until(1500 * ms)
		assert.Equal(t, sluice.Stats{Admitted: 3, Refused: 1, Waiting: 2}, b.Stats())
		b.until(time.Minute)
		assert.Equal(t, sluice.Stats{Admitted: 6, Refused: 1, Waited: 5 * time.Second}, b.Stats())
	})
}

func TestTakingDoesNotAllocate(t *testing.T) {
	for _, cfg := range []tokenchan.Config{
		full(sluice.PerHour(1), 1000), empty(sluice.PerSecond(10), 1), empty(sluice.PerSecond(10_000), 1),
	} {
		exactly(t, cfg, func(t *testing.T, b bucket) {
			for name, take := range ways {
				assert.Zero(t, testing.AllocsPerRun(100, func() { take(bg, b) }), "%s, %+v", name, cfg)
			}
			assert.Zero(t, testing.AllocsPerRun(100, func() { b.Allow() }), "Allow, %+v", cfg)
		})
	}
}

func TestChannelHoldsTheTokensStoredBeforeItWasAskedFor(t *testing.T) {
	exactly(t, full(sluice.PerSecond(1), 1000), func(t *testing.T, b bucket) {
		require.NoError(t, b.WaitN(bg, 300))
		b.until(100 * time.Second)
		assert.Len(t, b.C(), 800)
	})
}

func TestFirstCallOfCKeepsWaitersInOrder(t *testing.T) {
	exactly(t, empty(sluice.PerSecond(1), 5), func(t *testing.T, b bucket) {
		first, second := b.join(bg, 1), b.join(bg, 1)
		<-b.C()
		assert.Equal(t, 3*time.Second, b.age())
		assert.Equal(t, []outcome{{at: time.Second}, {at: 2 * time.Second}}, []outcome{<-first, <-second})
	})
}

// The plain bucket is a count, capped at Burst, and the progress toward the next token.
func TestStoredTokensFollowThePlainBucket(t *testing.T) {
	const burst, interval = 20, 10 * ms
	for seed := range uint64(50) {
		exactly(t, full(sluice.Every(interval), burst), func(t *testing.T, b bucket) {
			random := rand.New(rand.NewPCG(seed, 0))
			stored := burst * interval // as the time that it took to earn
			for range 100 {
				idle := time.Duration(random.IntN(200)) * ms
				b.until(b.age() + idle)
				stored = min(stored+idle, burst*interval)

				n, asked := 1+random.IntN(burst), b.age()
				require.NoError(t, b.WaitN(bg, n))
				stored -= time.Duration(n) * interval
				require.Equal(t, max(-stored, 0), b.age()-asked, "seed %d", seed)
				stored = max(stored, 0)
			}
		})
	}
}
