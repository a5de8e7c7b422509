package storetest

import (
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/reserve"
)

const ms = time.Millisecond

// reserveTimelines returns the tests of reserve.Store that need an exact clock.
func reserveTimelines() map[string]func(fixture) {
	return map[string]func(fixture){
		"CallsAreBookedALittleAhead":       callsAreBookedALittleAhead,
		"OddFastRateLosesNothing":          oddFastRateLosesNothing,
		"TheLastCallFreesItsTime":          theLastCallFreesItsTime,
		"CancelledCallKeepsLaterOnesApart": cancelledCallKeepsLaterOnesApart,
		"LargeCallIsNotOvertaken":          largeCallIsNotOvertaken,
		"ADeadWaitersHoldLapses":           aDeadWaitersHoldLapses,
		"PauseHoldsEveryWaiter":            pauseHoldsEveryWaiter,
		"BucketRefundsItsLeastUse":         bucketRefundsItsLeastUse,
		"TakeCannotHideARefill":            takeCannotHideARefill,
		"CallsInFlightAreAllRefunded":      callsInFlightAreAllRefunded,
		"WindowRefundsWhileItCounts":       windowRefundsWhileItCounts,
		"MarginDelaysTheReturn":            marginDelaysTheReturn,
		"RefundFindsItsOwnMargin":          refundFindsItsOwnMargin,
		"NewRateReachesAWaiter":            newRateReachesAWaiter,
		"ACalendarDayEndsAtItsMidnight":    aCalendarDayEndsAtItsMidnight,
	}
}

func bucket(perSecond, burst int) reserve.Limit {
	return onKey(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: burst})
}

func waits(reply reserve.Reply) (ws []time.Duration) {
	for _, start := range reply.Starts {
		ws = append(ws, start-reply.Now)
	}
	return ws
}

func callsAreBookedALittleAhead(f fixture) {
	l := bucket(125, 2)
	assert.Equal(f, []time.Duration{0, 0, 8 * ms, 16 * ms}, waits(f.book(ask(1, l, 1, 99))))
	assert.Equal(f, []time.Duration{24 * ms, 32 * ms, 40 * ms}, waits(f.book(ask(2, l, 1, 99))), "half of MaxWait from the first")
	reply := f.book(ask(2, l, 1, 99))
	assert.Empty(f, reply.Starts)
	assert.Equal(f, 48*ms, reply.Counts[0].Wait)
	time.Sleep(8 * ms)
	assert.Equal(f, []time.Duration{maxWait}, waits(f.book(ask(2, l, 1, 1))))
}

func oddFastRateLosesNothing(f fixture) {
	assert.Equal(f, 1+398, f.granted(ask(1, bucket(19_900, 1), 1, 999)))
}

func theLastCallFreesItsTime(f fixture) {
	l := bucket(200, 1)
	f.correct(l, f.book(ask(1, l, 1, 3)).Starts[2], -1)
	assert.Equal(f, []time.Duration{10 * ms}, waits(f.book(ask(1, l, 1, 1))))
}

func cancelledCallKeepsLaterOnesApart(f fixture) {
	l := bucket(200, 1)
	f.correct(l, f.book(ask(1, l, 1, 3)).Starts[1], -1)
	assert.Equal(f, []time.Duration{15 * ms}, waits(f.book(ask(1, l, 1, 1))))
}

func largeCallIsNotOvertaken(f fixture) {
	l := bucket(1000, 2000)
	f.charge(l, 2000)
	large, small := ask(1, l, 1100, 1), ask(2, l, 5, 99)
	require.Zero(f, f.granted(large))
	for range 107 {
		require.Zero(f, f.granted(small))
		time.Sleep(10 * ms)
	}
	assert.Equal(f, []time.Duration{30 * ms}, waits(f.book(large)))
}

func aDeadWaitersHoldLapses(f fixture) {
	l := bucket(1, 1000)
	f.charge(l, 1000)
	require.Zero(f, f.granted(ask(1, l, 1000, 1)))
	time.Sleep(lease - ms)
	assert.Zero(f, f.granted(ask(2, l, 1, 1)))
	time.Sleep(ms)
	assert.Equal(f, 1, f.granted(ask(2, l, 1, 1)))
}

func pauseHoldsEveryWaiter(f fixture) {
	pause := func(d time.Duration) time.Duration {
		req := ask(1, bucket(99, 1), 0, 0)
		req.Limits[0].Name, req.Calls, req.Waiter.Pause = "another count", nil, d
		return f.book(req).Paused
	}
	assert.Equal(f, 5*time.Second, pause(5*time.Second))
	time.Sleep(2 * time.Second)
	assert.Equal(f, 3*time.Second, pause(time.Second), "the longer of the two")
	l := bucket(10, 10)
	reply := f.book(ask(2, l, 1, 1))
	assert.Empty(f, reply.Starts)
	assert.Equal(f, 3*time.Second, reply.Paused)
	assert.Equal(f, []reserve.Count{{Remaining: 10}}, reply.Counts)
	f.charge(l, 1) // which does not stand in line
	time.Sleep(3*time.Second - 10*ms)
	assert.Equal(f, []time.Duration{10 * ms, 10 * ms}, waits(f.book(ask(2, l, 1, 2))))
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
	for apart, mayLose := range map[time.Duration]int{0: 0, ms: 300_000 / 8} {
		starts := make([]time.Duration, 300)
		for i := range starts {
			starts[i] = f.charge(l, 1000)
			time.Sleep(apart)
		}
		var remaining int64
		for some := range slices.Chunk(starts, 10) {
			refunds := &reserve.Request{Limits: []reserve.Limit{l}}
			for _, start := range some {
				refunds.Corrections = append(refunds.Corrections, reserve.Correction{Start: start, N: -1000})
			}
			remaining = f.book(refunds).Counts[0].Remaining
		}
		assert.InDelta(f, 1_000_000, remaining, float64(mayLose), "%v apart", apart)
		time.Sleep(time.Minute)
	}
}

func windowRefundsWhileItCounts(f fixture) {
	for _, a := range Algorithms()[1:] {
		l := onKey(Limit(a, 100, time.Minute))
		r := f.charge(l, 60)
		time.Sleep(59 * time.Second)
		assert.Equal(f, 60, f.correct(l, r, -20), a)
		time.Sleep(time.Second)
		f.charge(l, 70)
		assert.Equal(f, 30, f.correct(l, r, -20), a)
		time.Sleep(time.Minute)
	}
}

func marginDelaysTheReturn(f fixture) {
	time.Sleep(59500 * ms)
	for a, want := range map[sluice.Algorithm]time.Duration{
		sluice.FixedWindow: 60500 * ms, sluice.SlidingWindow: 61 * time.Second, sluice.SlidingLog: 61 * time.Second,
	} {
		l := onKey(Limit(a, 10, time.Minute))
		l.Margin = time.Second
		assert.Equal(f, make([]time.Duration, 10), waits(f.book(ask(0, l, 1, 99))), a)
		assert.Equal(f, want, f.book(ask(0, l, 1, 1)).Counts[0].Wait, a)
	}
	l := bucket(2, 10)
	l.Margin = time.Second
	assert.Equal(f, make([]time.Duration, 8), waits(f.book(ask(0, l, 1, 99))), "it takes its share of a Burst")
	assert.Equal(f, 500*ms, f.book(ask(0, l, 1, 1)).Counts[0].Wait)
}

// With the later request's Margin, the refund would take the other call's tokens, which last longer.
func refundFindsItsOwnMargin(f fixture) {
	for _, a := range []sluice.Algorithm{sluice.SlidingWindow, sluice.SlidingLog} {
		l := onKey(Limit(a, 100, time.Minute))
		start := f.charge(l, 50)
		time.Sleep(10 * time.Second)
		f.charge(l, 40)
		l.Margin = 20 * ms
		refund := reserve.Correction{Start: start, N: -50, Shift: -l.Margin}
		count := f.book(&reserve.Request{Limits: []reserve.Limit{l}, Corrections: []reserve.Correction{refund}}).Counts[0]
		assert.Equal(f, reserve.Count{Remaining: 60, Reset: time.Minute}, count, a)
	}
}

func newRateReachesAWaiter(f fixture) {
	r := f.charge(bucket(1, 100), 60)
	f.charge(bucket(1, 100), 40)
	assert.Equal(f, 50*time.Second, f.book(ask(1, bucket(1, 100), 50, 1)).Counts[0].Wait)
	assert.Equal(f, 5*time.Second, f.book(ask(1, bucket(10, 100), 50, 1)).Counts[0].Wait)
	assert.Equal(f, 30, f.correct(bucket(10, 100), r, -30), "and earlier charges are still refunded")
}

// The bubble's clock begins on 1 January 2000, at 16:00 the day before in Los Angeles.
func aCalendarDayEndsAtItsMidnight(f fixture) {
	day := sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.Rate{N: 2, Per: 24 * time.Hour}}
	utc, pacific := sluice.Claim{Key: "k", Limit: day}, sluice.Claim{Key: "k", Limit: day, N: 2}
	pacific.Limit.Zone = "America/Los_Angeles"
	assert.Equal(f, 8*time.Hour, f.take(pacific).ResetAfter)
	f.expect(f.take(utc), true, 1)
	time.Sleep(8*time.Hour + 92*24*time.Hour) // 2 April, when the clocks go forward
	assert.Equal(f, sluice.Decision{Allowed: true, ResetAfter: 23 * time.Hour}, f.take(pacific))
	month := sluice.Claim{Key: "k", Limit: sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerMonth(1)}}
	assert.Equal(f, 29*24*time.Hour-8*time.Hour, f.take(month).ResetAfter)
}
