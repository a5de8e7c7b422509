package meter_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

func newStore(t testing.TB, maxKeys int) *meter.Store {
	t.Helper()
	s, err := meter.NewStore(meter.StoreConfig{MaxKeys: maxKeys})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestStoreContract(t *testing.T) {
	subject := storetest.Subject{New: func(t *testing.T) sluice.Store { return newStore(t, 0) }, Tick: time.Nanosecond}
	t.Run("FakeClock", func(t *testing.T) { storetest.Run(t, subject) })
	subject.RealClock = true
	t.Run("RealClock", func(t *testing.T) { storetest.Run(t, subject) })
}

func take(t *testing.T, s *meter.Store, key string, l sluice.Limit) sluice.Decision {
	d, err := s.Take(context.Background(), sluice.Claim{Key: key, Limit: l})
	if err != nil { // require is too slow for a million calls
		t.Helper()
		t.Fatal(err)
	}
	return d
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestStoreRejectsNegativeMaxKeys(t *testing.T) {
	_, err := meter.NewStore(meter.StoreConfig{MaxKeys: -1})
	require.ErrorIs(t, err, sluice.ErrInvalid)
	require.ErrorContains(t, err, "MaxKeys")
	assert.True(t, take(t, newStore(t, math.MaxInt), "k", bucket(sluice.PerSecond(1), 1)).Allowed)
}

func TestStoreExtremeLimitsDoNotOverflow(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		s, ctx := newStore(t, 0), context.Background()
		for _, n := range []int{1, 2e9, math.MaxInt} {
			for _, per := range []time.Duration{1, time.Second, 365 * 24 * time.Hour, math.MaxInt64} {
				c := sluice.Claim{Key: fmt.Sprint(n, per), Limit: storetest.Limit(a, n, per), N: n}
				_, err := s.TakeAll(ctx, []sluice.Claim{c, c, c})
				require.ErrorIs(t, err, sluice.ErrTooLarge)
				for _, allowed := range []bool{true, false} {
					d, err := s.Take(ctx, c)
					require.NoError(t, err)
					assert.Equal(t, allowed, d.Allowed, c)
					assert.Zero(t, d.Remaining, c)
					assert.True(t, d.ResetAfter > 0 && d.ResetAfter <= per, c)
				}
			}
		}
	})
}

func TestStoreForgetsKeysAndGivesMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 100_000
		s := newStore(t, 0)
		before := liveHeap()
		for i := range keys {
			take(t, s, strconv.Itoa(i), storetest.Limit(sluice.Algorithm(1+i%4), 1, time.Second))
		}
		assert.Equal(t, keys, s.Len())
		assert.Less(t, liveHeap()-before, int64(80*keys))

		time.Sleep(time.Second)
		synctest.Wait()
		assert.Zero(t, s.Len())
		assert.Less(t, liveHeap()-before, int64(keys))
	})
}

func TestSweepKeepsEveryLiveCount(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		const keys, lifetimes = 5000, 10
		s := newStore(t, keys)
		limit := func(i int) sluice.Limit { return storetest.Limit(a, 1, time.Duration(1<<(i%lifetimes))*time.Second) }
		time.Sleep(512*time.Second - time.Duration(time.Now().UnixNano())%(512*time.Second)) // to the start of every window
		start := time.Now()
		for i := range keys {
			take(t, s, strconv.Itoa(i), limit(i))
		}
		for gone := range lifetimes {
			time.Sleep(time.Until(start.Add(limit(gone).Rate.Per)))
			synctest.Wait()
			require.Equal(t, keys-keys/lifetimes*(gone+1), s.Len())
			for i := range keys {
				if i%lifetimes > gone && take(t, s, strconv.Itoa(i), limit(i)).Allowed {
					t.Fatalf("key %d was reset by sweep %d", i, gone)
				}
			}
		}
	})
}

func TestSweepFollowsAFasterRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, 0)
		take(t, s, "k", bucket(sluice.PerHour(1), 2))
		take(t, s, "k", bucket(sluice.PerSecond(1), 2))
		time.Sleep(2 * time.Second)
		synctest.Wait()
		assert.Zero(t, s.Len())
	})
}

func TestKeyLengthCostsNoMemory(t *testing.T) {
	s, long := newStore(t, 0), strings.Repeat("x", 1<<16)
	before := liveHeap()
	for i := range 500 {
		take(t, s, long+strconv.Itoa(i), bucket(sluice.PerHour(1), 1))
	}
	assert.Equal(t, 500, s.Len())
	assert.Less(t, liveHeap()-before, int64(1<<20))
}

func TestFullStoreRefusesOnlyNewKeys(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		s, ctx := newStore(t, 2), context.Background()
		l := storetest.Limit(a, 2, time.Minute)
		claim := func(key string) sluice.Claim { return sluice.Claim{Key: key, Limit: l} }
		take(t, s, "a", l)
		_, err := s.TakeAll(ctx, []sluice.Claim{claim("a"), claim("b"), claim("c")})
		require.ErrorIs(t, err, sluice.ErrFull)
		assert.Equal(t, 1, s.Len())

		_, err = s.TakeAll(ctx, []sluice.Claim{claim("b"), claim("b")})
		require.NoError(t, err)
		_, err = s.Take(ctx, claim("c"))
		require.ErrorIs(t, err, sluice.ErrFull)
		assert.True(t, take(t, s, "a", l).Allowed)
		assert.False(t, take(t, s, "a", l).Allowed)
		assert.Equal(t, sluice.Stats{Admitted: 3, Refused: 3}, s.Stats())

		time.Sleep(time.Minute)
		synctest.Wait()
		assert.True(t, take(t, s, "c", l).Allowed)
	})
}

func TestTakeAllOfManyNewKeys(t *testing.T) {
	s, claims := newStore(t, 10_000), make([]sluice.Claim, 10_000)
	for i := range claims {
		claims[i] = sluice.Claim{Key: strconv.Itoa(i / 2), Limit: bucket(sluice.PerHour(1), 4)}
	}
	for _, step := range []struct{ claims, firstRemaining, lastRemaining int }{{1000, 2, 2}, {len(claims), 0, 2}} {
		ds, err := s.TakeAll(context.Background(), claims[:step.claims])
		require.NoError(t, err)
		assert.Equal(t, step.firstRemaining, ds[0].Remaining)
		assert.Equal(t, step.lastRemaining, ds[len(ds)-1].Remaining)
	}
	for i := range 500 {
		require.False(t, take(t, s, claims[2*i].Key, claims[0].Limit).Allowed)
	}
}

func TestCrossedTakeAllsAreAtomic(t *testing.T) {
	const quota = 500
	s := newStore(t, 0)
	l := storetest.Limit(sluice.SlidingLog, quota, time.Hour)
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for g := range 9 {
		claims := make([]sluice.Claim, 3)
		for i := range claims {
			claims[i] = sluice.Claim{Key: strconv.Itoa((g + i) % 3), Limit: l}
		}
		wg.Go(func() {
			for range quota {
				ds, err := s.TakeAll(context.Background(), claims)
				if assert.NoError(t, err) && assert.Equal(t, ds[0].Remaining, ds[2].Remaining) && ds[0].Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, quota, admitted.Load())
}

func TestCloseRacesClaimsAndSweeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, 0)
		var wg sync.WaitGroup
		for g := range 8 {
			wg.Go(func() {
				var err error
				for i := 0; err == nil; i++ {
					_, err = s.Take(context.Background(), sluice.Claim{Key: fmt.Sprint(g, i), Limit: bucket(sluice.PerSecond(1), 1)})
					time.Sleep(10 * ms)
				}
				assert.ErrorIs(t, err, sluice.ErrClosed)
			})
			wg.Go(func() {
				time.Sleep(3 * time.Second)
				s.Close()
				assert.Zero(t, s.Len())
			})
		}
		wg.Wait()
		_, err := s.TakeAll(context.Background(), nil)
		require.ErrorIs(t, err, sluice.ErrClosed)
	})
}
