package meter_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/growth"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

func reserve(t *testing.T, m *meter.Meter, n int) *meter.Reservation {
	t.Helper()
	r, err := m.Reserve(n)
	require.NoError(t, err)
	return r
}

func TestReservationsQueueUp(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 2, time.Second))
		var r *meter.Reservation
		for i := range 5 {
			r = reserve(t, m, 2)
			assert.Equal(t, time.Duration(i)*time.Second, r.Delay())
		}
		time.Sleep(3 * time.Second)
		assert.Equal(t, time.Second, r.Delay())
		assert.False(t, m.Allow())
		startWait(m, 2).grantedAfter(t, 2*time.Second)
		assert.Zero(t, r.Delay())
	})
}

func TestCancelGivesBackTheLatestReservations(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 2, time.Second))
		rs := []*meter.Reservation{reserve(t, m, 2), reserve(t, m, 2), reserve(t, m, 1), reserve(t, m, 2)}
		for i := range rs {
			rs[len(rs)-1-i].Cancel()
			rs[len(rs)-1].Cancel()
		}
		assert.Equal(t, 2, m.TakeAvailable(10))

		r, w := reserve(t, m, 2), startWait(m, 2)
		r.Cancel()
		w.grantedAfter(t, time.Second)
	})
}

func TestCancelOutlastsAPause(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		l := storetest.Limit(a, 1, time.Second)
		m := drained(t, l)
		r := reserve(t, m, 1)
		require.NoError(t, m.SetLimit(storetest.Limit(a, 0, time.Second)))
		require.NoError(t, m.SetLimit(l))
		r.Cancel()
		startWait(m, 1).grantedAfter(t, time.Second)
	})
}

func TestCancelAfterItsTimeGivesNothingBack(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := newMeter(t, storetest.Limit(a, 1, time.Second))
		r := reserve(t, m, 1)
		time.Sleep(ms + 1)
		r.Cancel()
		assert.False(t, m.Allow())
	})
}

func TestCancelKeepsWhatLaterReservationsCountOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := drained(t, bucket(sluice.PerSecond(1), 5))
		first, second := reserve(t, m, 5), reserve(t, m, 1)
		first.Cancel()
		assert.Equal(t, 6*time.Second, second.Delay())
		assert.Equal(t, 6*time.Second, reserve(t, m, 4).Delay())
	})
}

func TestCancelAllowsForTimesThatWereRoundedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := drained(t, bucket(sluice.PerSecond(3), 3))
		first, second := reserve(t, m, 3), reserve(t, m, 1)
		first.Cancel()
		assert.Equal(t, second.Delay()+333_333_334, reserve(t, m, 3).Delay())
	})
}

func TestCancelLeavesLaterReservationsCharged(t *testing.T) {
	for name, reserveOne := range map[string]func(*testing.T, *meter.Meter) *meter.Reservation{
		"ahead of a waiter who left": func(t *testing.T, m *meter.Meter) *meter.Reservation {
			defer startWait(m, 5).cancel()
			return reserve(t, m, 1)
		},
		"under a smaller Burst": func(t *testing.T, m *meter.Meter) *meter.Reservation {
			require.NoError(t, m.SetLimit(bucket(sluice.PerSecond(1), 2)))
			return reserve(t, m, 1)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := drained(t, bucket(sluice.PerSecond(1), 5))
			first, second := reserve(t, m, 5), reserveOne(t, m)
			first.Cancel()
			time.Sleep(second.Delay())
			free := m.TakeAvailable(5)
			time.Sleep(time.Hour)
			assert.Equal(t, m.TakeAvailable(5)-1, free, name)
		})
	}
}

func TestCancelDoesNotRefundWhatAHigherRateHasPaid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := drained(t, bucket(sluice.PerHour(1), 10))
		r := reserve(t, m, 10)
		require.NoError(t, m.SetLimit(bucket(sluice.PerSecond(10), 10)))
		startWait(m, 10).grantedAfter(t, 2*time.Second)
		time.Sleep(time.Minute)
		require.True(t, m.AllowN(4))
		r.Cancel()
		assert.Equal(t, 6, m.TakeAvailable(10))
	})
}

func TestCancelAfterRaisingBurstIsNeverOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rate := sluice.PerSecond(1)
		m := drained(t, bucket(rate, 10))
		early := reserve(t, m, 5)
		require.NoError(t, m.SetLimit(bucket(rate, 1)))
		late := reserve(t, m, 1)
		require.NoError(t, m.SetLimit(bucket(rate, 10)))
		early.Cancel()
		time.Sleep(late.Delay())
		assert.Zero(t, m.TakeAvailable(10), "the reservation that acts now has all that was earned")
	})
}

func TestCancelAtOnceGivesAllBackOnEitherClock(t *testing.T) {
	test := func(t *testing.T, a sluice.Algorithm) {
		m, tooSlow := newMeter(t, storetest.Limit(a, 100, 24*time.Hour)), 0
		for range 100 {
			begin := time.Now()
			if reserve(t, m, 1).Cancel(); time.Since(begin) > ms {
				tooSlow++
			}
		}
		assert.GreaterOrEqual(t, m.TakeAvailable(100), 100-tooSlow, a)
	}
	eachAlgorithm(t, test)
	for _, a := range storetest.Algorithms() {
		test(t, a)
	}
}

func TestCancelJustAfterItsTimeMintsNothing(t *testing.T) {
	for later, most := range map[int]int{0: 1000, 500: 500} {
		synctest.Test(t, func(t *testing.T) {
			m := newMeter(t, bucket(sluice.PerSecond(1_000_000), 1000))
			r := reserve(t, m, 1000)
			time.Sleep(900 * time.Microsecond)
			require.True(t, m.AllowN(later))
			r.Cancel()
			assert.InDelta(t, most-1, m.TakeAvailable(2000), 1)
		})
	}
}

func TestReservationsBehindWaitersCostAlikeHoweverMany(t *testing.T) {
	for name, then := range map[string]func(*meter.Reservation, []*meter.Reservation){
		"kept":              func(*meter.Reservation, []*meter.Reservation) {},
		"cancelled at once": func(r *meter.Reservation, _ []*meter.Reservation) { r.Cancel() },
		"cancelled later":   func(_ *meter.Reservation, all []*meter.Reservation) { all[len(all)/2].Cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			growth.AssertLinear(t, 2000, func(t *testing.T, n int) {
				m := drained(t, bucket(sluice.PerSecond(1), 1))
				defer startWait(m, 1).cancel()
				var all []*meter.Reservation
				for range n {
					all = append(all, reserve(t, m, 1))
					then(reserve(t, m, 1), all)
				}
			})
		})
	}
}

func TestCancellingFromLastToFirstGivesAllBack(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		for seed := range uint64(20) {
			rng := rand.New(rand.NewPCG(seed, 0))
			m := drained(t, storetest.Limit(a, 7, time.Second))
			var rs []*meter.Reservation
			for range 50 {
				rs = append(rs, reserve(t, m, 1+rng.IntN(7)))
			}
			for _, r := range slices.Backward(rs) {
				r.Cancel()
			}
			startWait(m, 7).grantedAfter(t, time.Second)
		}
	})
}

func TestReservationsGoAheadOfWaiters(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		m := drained(t, storetest.Limit(a, 1, time.Second))
		first := startWait(m, 1)
		assert.Equal(t, time.Second, reserve(t, m, 1).Delay())
		second := startWait(m, 1)
		dropped := reserve(t, m, 1)
		assert.Equal(t, 2*time.Second, dropped.Delay())
		assert.Equal(t, 2, m.Stats().Waiting)
		dropped.Cancel()

		first.grantedAfter(t, 2*time.Second)
		second.grantedAfter(t, 3*time.Second)
	})
}

func TestReservationsLeaveALargeWaiterWhatItHasGathered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := drained(t, bucket(sluice.PerSecond(10), 10))
		large := startWait(m, 50)
		time.Sleep(4 * time.Second)
		assert.Zero(t, reserve(t, m, 10).Delay())
		assert.Equal(t, time.Second, reserve(t, m, 10).Delay(), "no more than Burst at once")
		assert.Equal(t, 3100*ms, m.Peek(1).RetryAfter)
		large.grantedAfter(t, 7*time.Second) // 70 tokens in all
		startWait(m, 20).grantedAfter(t, 2*time.Second)

		quitter := startWait(m, 50)
		time.Sleep(4 * time.Second)
		reserve(t, m, 1)
		quitter.cancel()
		assert.Equal(t, 9, m.TakeAvailable(100), "what was put by goes with its waiter")
	})
}

func TestCancelAllowsForTokensTakenWithoutTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMeter(t, bucket(sluice.PerSecond(1_000_000), 1000))
		r := reserve(t, m, 1000)
		time.Sleep(ms)
		m.Stats() // opens the fast path
		require.True(t, m.AllowN(1000))
		r.Cancel()
		assert.False(t, m.Allow())
	})
}
