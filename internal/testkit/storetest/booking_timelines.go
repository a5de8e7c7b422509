package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
)

const ms = time.Millisecond

// bookingTimelines returns the tests of booking.Store that need an exact clock.
func bookingTimelines() map[string]func(fixture) {
	return map[string]func(fixture){
		"RunsFillTheHorizon":               runsFillTheHorizon,
		"OddFastRateLosesNothing":          oddFastRateLosesNothing,
		"OwnersInStepGetEqualTurns":        ownersInStepGetEqualTurns,
		"UnusedEndOfARunFreesItsTimes":     unusedEndOfARunFreesItsTimes,
		"CancelledCallKeepsLaterOnesApart": cancelledCallKeepsLaterOnesApart,
		"LargeCallIsNotOvertaken":          largeCallIsNotOvertaken,
		"DeadOwnersPlaceLapses":            deadOwnersPlaceLapses,
		"PauseHoldsEverybody":              pauseHoldsEverybody,
		"AProbeGoesAlone":                  aProbeGoesAlone,
		"BucketRefundsItsLeastUse":         bucketRefundsItsLeastUse,
		"TakeCannotHideARefill":            takeCannotHideARefill,
		"CallsInFlightAreAllRefunded":      callsInFlightAreAllRefunded,
		"WindowRefundsWhileItCounts":       windowRefundsWhileItCounts,
		"MarginDelaysOnlyTheReturn":        marginDelaysOnlyTheReturn,
		"MarginCostsASmallBucketNoMore":    marginCostsASmallBucketNoMore,
		"NewRateReachesAWaiter":            newRateReachesAWaiter,
	}
}

func bucket(perSecond, burst int) booking.Limit {
	return booking.LimitOf(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: burst})
}

func waits(reply booking.Reply) (ws []time.Duration) {
	for _, g := range reply.Grants {
		for range g.Times {
			ws = append(ws, g.Wait)
		}
	}
	return ws
}

func runsFillTheHorizon(f fixture) {
	l := bucket(125, 2)
	assert.Equal(f, []time.Duration{0, 0, 8 * ms, 16 * ms}, waits(f.book(ask(1, l, 1, 99))))
	for wait := 24 * ms; wait <= booking.Reach*horizon; wait += 16 * ms {
		assert.Equal(f, []time.Duration{wait, wait + 8*ms}, waits(f.book(ask(2, l, 1, 99))), "half a horizon from the first")
	}
	reply := f.book(ask(2, l, 1, 99))
	assert.Empty(f, reply.Grants)
	assert.Equal(f, 72*ms, reply.Wait)
	time.Sleep(reply.Retry)
	assert.Equal(f, []time.Duration{72*ms - reply.Retry}, waits(f.book(ask(2, l, 1, 1))))
}

func oddFastRateLosesNothing(f fixture) {
	assert.Equal(f, 1+398, f.granted(ask(1, bucket(19_900, 1), 1, 999)))
}

// Each owner asks again 10 ms before its last call starts, as a line does.
func ownersInStepGetEqualTurns(f fixture) {
	l, askAt, calls := bucket(1000, 1), make([]time.Duration, 3), make([]int, 3)
	for now := time.Duration(0); now < 500*ms; now += ms {
		for i := range askAt {
			if askAt[i] <= now {
				ws := waits(f.book(ask(uint64(1+i), l, 1, 99)))
				require.NotEmpty(f, ws)
				askAt[i], calls[i] = now+ws[len(ws)-1]-10*ms, calls[i]+len(ws)
			}
		}
		time.Sleep(ms)
	}
	assert.InDeltaSlice(f, []int{175, 175, 175}, calls, 15)
}

func unusedEndOfARunFreesItsTimes(f fixture) {
	req := ask(1, bucket(200, 1), 1, 5)
	reply := f.book(req)
	require.Len(f, reply.Grants, 5)
	f.book(booking.Request{Corrections: req.Refunds(reply.Grants)[2:]})
	assert.Equal(f, []time.Duration{10 * ms, 15 * ms, 20 * ms}, waits(f.book(req)))
}

func cancelledCallKeepsLaterOnesApart(f fixture) {
	l := bucket(200, 1)
	reply := f.book(ask(1, l, 1, 3))
	f.correct(l, reply.Grants[1].Receipt, -1)
	assert.Equal(f, []time.Duration{15 * ms}, waits(f.book(ask(1, l, 1, 1))))
}

func largeCallIsNotOvertaken(f fixture) {
	l, start := bucket(1000, 2000), time.Now()
	f.charge(l, 2000)
	large := f.book(ask(1, l, 1100, 1))
	for askBy := large.Retry; len(large.Grants) == 0; time.Sleep(10 * ms) {
		require.Zero(f, f.granted(ask(2, l, 5, 99)))
		if time.Since(start) >= askBy {
			large = f.book(ask(1, l, 1100, 1))
			askBy += large.Retry
		}
	}
	assert.Equal(f, 1100*ms, time.Since(start)-10*ms+large.Grants[0].Wait)
}

func deadOwnersPlaceLapses(f fixture) {
	for _, c := range []struct {
		limit    booking.Limit
		renewals int
		lapses   time.Duration // after its owner last asked
	}{
		{bucket(10, 1), 0, 340 * ms}, // told to come back in 60 ms
		{bucket(1, 60), 0, 2220 * ms},
		{bucket(1, 60), 5, 3020 * ms},
	} {
		f.charge(c.limit, c.limit.Quota())
		for i := range 1 + c.renewals {
			time.Sleep(min(time.Duration(i), 1) * booking.Renew)
			require.Zero(f, f.granted(ask(1, c.limit, c.limit.Quota(), 1)))
		}
		died, asks := time.Now(), 0
		for reply := f.book(ask(2, c.limit, 1, 1)); len(reply.Grants) == 0; reply = f.book(ask(2, c.limit, 1, 1)) {
			require.Less(f, time.Since(died), min(c.lapses+booking.Renew, 2*c.lapses))
			time.Sleep(reply.Retry)
			asks++
		}
		assert.GreaterOrEqual(f, time.Since(died), c.lapses)
		assert.Less(f, asks, 40, "it polls ever more slowly")
		time.Sleep(2 * time.Minute)
	}
}

func pauseHoldsEverybody(f fixture) {
	l := bucket(10, 10)
	pause := booking.Request{Owner: 1, Seq: 1, Pause: 5 * time.Second}
	f.book(pause)
	time.Sleep(2 * time.Second)
	assert.Equal(f, 3*time.Second, f.book(pause).Paused, "sent again")
	assert.Equal(f, 3*time.Second, f.book(booking.Request{Pause: time.Second}).Paused, "a shorter one")
	reply := f.book(ask(2, l, 1, 1))
	assert.Equal(f, booking.Reply{Paused: 3 * time.Second, Wait: 3 * time.Second, Retry: booking.Renew, Counts: []booking.Count{{Remaining: 10}}}, reply)
	time.Sleep(3*time.Second - 10*ms)
	assert.Equal(f, []time.Duration{10 * ms, 10 * ms}, waits(f.book(ask(2, l, 1, 2))))
}

func aProbeGoesAlone(f fixture) {
	first, second := ask(1, bucket(10, 10), 1, 1), ask(2, bucket(10, 10), 1, 1)
	first.Probe, second.Probe = time.Second, time.Hour
	f.book(booking.Request{Pause: 10 * ms})
	assert.Equal(f, []time.Duration{10 * ms}, waits(f.book(first)))
	assert.Zero(f, f.granted(second))
	assert.Equal(f, 1010*ms, f.book(booking.Request{}).Paused, "a probe that was not granted pauses nobody")
}

func bucketRefundsItsLeastUse(f fixture) {
	l := bucket(1, 100)
	first := f.charge(l, 10)
	time.Sleep(6500 * ms)
	second := f.charge(l, 10)
	assert.Equal(f, 89, f.correct(l, first, -10), "3.5 come back, but for a tick")
	assert.Equal(f, 99, f.correct(l, second, -10))

	// While others keep it in use, a charge is refunded whole, however old.
	time.Sleep(time.Second)
	old := f.charge(l, 50)
	for range 6 {
		time.Sleep(10 * time.Second)
		f.charge(l, 10)
	}
	assert.Equal(f, 80, f.correct(l, old, -30))
}

func takeCannotHideARefill(f fixture) {
	l := bucket(1, 100)
	r := f.charge(l, 10)
	time.Sleep(8500 * ms)
	f.take(sluice.Claim{Key: "k", N: 50, Limit: sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(1), Burst: 100}})
	assert.Equal(f, 49, f.correct(l, r, -10), "1.5 come back, but for a tick")
}

func callsInFlightAreAllRefunded(f fixture) {
	l := bucket(1000, 1_000_000)
	for apart, mayLose := range map[time.Duration]int{0: 0, ms: 300_000 / 32} {
		receipts := make([]booking.Receipt, 300)
		for i := range receipts {
			receipts[i] = f.charge(l, 1000)
			time.Sleep(apart)
		}
		var refunds booking.Request
		for _, r := range receipts {
			refunds.Corrections = append(refunds.Corrections, booking.Correction{Limit: l, Receipt: r, N: -1000})
			if len(refunds.Corrections) == 10 {
				f.book(refunds)
				refunds.Corrections = nil
			}
		}
		assert.InDelta(f, 1_000_000, f.correct(l, booking.Receipt{}, 0), float64(mayLose), "%v apart", apart)
		time.Sleep(time.Minute)
	}
}

func windowRefundsWhileItCounts(f fixture) {
	for _, a := range Algorithms()[1:] {
		l := booking.LimitOf(Limit(a, 100, time.Minute))
		r := f.charge(l, 60)
		time.Sleep(59 * time.Second)
		assert.Equal(f, 60, f.correct(l, r, -20), a)
		time.Sleep(time.Second)
		f.charge(l, 70)
		assert.Equal(f, 30, f.correct(l, r, -20), a)
		time.Sleep(time.Minute)
	}
}

func marginDelaysOnlyTheReturn(f fixture) {
	time.Sleep(59500 * ms)
	for a, want := range map[sluice.Algorithm]time.Duration{
		sluice.TokenBucket: 7 * time.Second, sluice.FixedWindow: 60500 * ms, sluice.SlidingWindow: 61 * time.Second, sluice.SlidingLog: 61 * time.Second,
	} {
		l := booking.LimitOf(Limit(a, 10, time.Minute))
		l.Margin = time.Second
		assert.Equal(f, make([]time.Duration, 10), waits(f.book(ask(0, l, 1, 99))), a)
		assert.Equal(f, want, f.book(ask(0, l, 1, 1)).Wait, a)
	}
}

func marginCostsASmallBucketNoMore(f fixture) {
	l, calls := bucket(100, 5), 0
	l.Margin = 60 * ms
	for range 70 {
		calls += f.granted(ask(0, l, 1, 99))
		time.Sleep(20 * ms)
	}
	assert.InDelta(f, 105, calls, 5, "5 in each 70 ms")
}

func newRateReachesAWaiter(f fixture) {
	r := f.charge(bucket(1, 100), 60)
	f.charge(bucket(1, 100), 40)
	assert.Equal(f, 50*time.Second, f.book(ask(1, bucket(1, 100), 50, 1)).Wait)
	assert.Equal(f, 5*time.Second, f.book(ask(1, bucket(10, 100), 50, 1)).Wait)
	assert.Equal(f, 30, f.correct(bucket(10, 100), r, -30), "and earlier charges are still refunded")
}
