package adapt_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/testkit/upstream"
)

// The tests follow the rules in the package's doc, in order.

func TestStartsAtTheRootOfTheCeilingAndDoubles(t *testing.T) {
	tl := newTimeline(10_000)
	assert.InDelta(t, 100, tl.Rate(), 0)
	tl.acceptFor(1200 * ms)
	assert.InEpsilon(t, 400, tl.Rate(), 0.02)
	tl.acceptFor(3 * second)
	assert.InDelta(t, 10_000, tl.Rate(), 0)
}

func TestOnlyCallsThatWaitedRaiseTheRate(t *testing.T) {
	for name, demand := range map[string]struct {
		calls int
		pause time.Duration
	}{
		"a trickle":        {1, second},
		"short of workers": {1, 120 * ms},
		"bursts":           {8, 5 * second},
	} {
		tl := newTimeline(100)
		for range 500 {
			tl.now += demand.pause
			tl.accept(demand.calls)
		}
		assert.InDelta(t, 10, tl.Rate(), 0, name)
	}
}

func TestCutsToJustUnderWhatWasAccepted(t *testing.T) {
	for _, limit := range []float64{3, 30, 300} {
		tl := newTimeline(int(20 * limit))
		tl.run(6*second, tl.bucket(limit))
		assert.InEpsilon(t, limit, tl.Rate(), 0.15, "%v/s", limit)
	}
}

func TestALowFirstGuessAtAWindowIsSoonLeft(t *testing.T) {
	s := upstream.New(upstream.Named("fixed second"), 700, 20*ms, 1)
	upstream.Play(s, perSecond(2800), upstream.Length, nil)
	assert.Greater(t, s.Score().Used, 88.0)
}

func TestSettlesUnderTheLimitsOfRealServers(t *testing.T) {
	for _, c := range []struct {
		kind             upstream.Kind
		limit            float64
		settling, scored time.Duration
	}{
		{upstream.LikeHAProxy(second), 10, minute, 5 * minute},
		{upstream.LikeHAProxy(second), 1000, 20 * second, 40 * second},
		{upstream.LikeHttprate(second), 10, minute, 5 * minute},
		{upstream.LikeExpress(second), 10, minute, 5 * minute},
		{upstream.LikeThrottled(), 5, minute, 5 * minute},
		{upstream.LikeHttprate(minute), 5, 10 * minute, time.Hour},
	} {
		var accepted, refused float64
		s := upstream.New(c.kind, c.limit, 2*ms, 1)
		upstream.Play(s, perSecond(int(10*c.limit)), c.settling+c.scored, func(now time.Duration, _ *adapt.Controller, r upstream.Reply) {
			switch {
			case now < c.settling:
			case r.Refused:
				refused++
			default:
				accepted++
			}
		})
		assert.Greater(t, accepted/c.scored.Seconds()/c.limit, 0.88, "%s at %v/s", c.kind.Name, c.limit)
		assert.Less(t, refused/accepted, 0.01, "%s at %v/s", c.kind.Name, c.limit)
	}
}

func TestCallsSentBeforeACutCauseNoOther(t *testing.T) {
	tl := settledAt(100)
	var calls []adapt.Call
	for range 200 {
		calls = append(calls, tl.start())
	}
	for _, call := range calls {
		tl.Refused(tl.now, call, second, nil)
	}
	assert.InDelta(t, 98, tl.Rate(), 0.5)
}

func TestHoldsAfterACutThenGrowsEverFaster(t *testing.T) {
	tl := settledAt(100)
	tl.refuse(second, nil)
	tl.SetCeiling(perSecond(1000))
	cut := tl.Rate()
	tl.acceptFor(20 * second)
	assert.InDelta(t, cut, tl.Rate(), 0)
	tl.acceptFor(18 * second)
	assert.InEpsilon(t, 1.02*cut, tl.Rate(), 0.005)
	tl.acceptFor(27 * second)
	assert.InEpsilon(t, 2*cut, tl.Rate(), 0.15)
}

func TestRecoversFromAnyLowRate(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, trouble := range map[string]func(*timeline) func() bool{
		"a limit of 2/s":      func(tl *timeline) func() bool { return tl.bucket(2) },
		"a limit of 3/min":    func(tl *timeline) func() bool { return tl.bucket(0.05) },
		"half refused":        func(*timeline) func() bool { return func() bool { return random.IntN(2) == 0 } },
		"nine in ten refused": func(*timeline) func() bool { return func() bool { return random.IntN(10) == 0 } },
		"every call refused":  func(*timeline) func() bool { return func() bool { return false } },
	} {
		tl := settledAt(200)
		tl.run(30*minute, trouble(tl))
		require.Less(t, tl.Rate(), 10.0, name)
		tl.acceptFor(5 * minute)
		assert.InDelta(t, 200, tl.Rate(), 0, name)
	}
}

func TestForgivesRefusalsThatNeverLetUp(t *testing.T) {
	for share, sent := range map[float64]float64{0.01: 0.92, 0.05: 0.92, 0.1: 0.85, 1.0 / 6: 0.75} {
		random := rand.New(rand.NewPCG(3, 4))
		tl := newTimeline(200)
		accepted, refused := tl.run(10*minute, func() bool { return random.Float64() >= share })
		assert.Greater(t, float64(accepted+refused), sent*200*600, "share %v", share)
	}
}

func TestACeilingJustOverTheLimitIsNotTakenForNoise(t *testing.T) {
	tl := newTimeline(105)
	server := tl.bucketOf(100, 2)
	tl.run(2*minute, server)
	accepted, refused := tl.run(10*minute, server)
	assert.Less(t, float64(refused)/float64(accepted), 0.01)
}

func TestRefusalsOfCrowdedCallsCutTheWindow(t *testing.T) {
	// Two at a time. No rate alone gets most of that without many refusals.
	score := play("calls in flight", 10, 200*ms, nil)
	assert.Greater(t, score.Used, 88.0)
	assert.Less(t, score.Refused, 1.5)
}

func TestProbesSlowToOneAMinuteAndOnlyThenUseAttempts(t *testing.T) {
	tl := settledAt(100)
	began, free := tl.now, 0
	var item adapt.History
	for !tl.refuse(0, &item).UsesAttempt {
		free++
		require.Less(t, free, 40)
	}
	assert.Greater(t, tl.now-began, 3*minute)
	for range 3 {
		before := tl.now
		assert.True(t, tl.refuse(0, &item).UsesAttempt)
		assert.Equal(t, minute, tl.now-before)
	}
	assert.InDelta(t, 1.0/60, tl.Rate(), 1e-9)
}

func TestGoesStraightBackToAProvenRate(t *testing.T) {
	tl := settledAt(100)
	tl.run(10*minute, func() bool { return false })
	tl.accept(1)
	assert.InEpsilon(t, 100, tl.Rate(), 0.05)
}

func TestSpreadsAUsedUpWindowOverItsLength(t *testing.T) {
	tl := newTimeline(1000)
	tl.accept(600)
	tl.refuse(minute-tl.now, nil)
	tl.accept(1)
	assert.InDelta(t, 60, tl.now.Seconds(), 0.01)
	assert.InEpsilon(t, 10, tl.Rate(), 0.05)
}

func TestAQueueIsKeptShort(t *testing.T) {
	for _, limit := range []float64{10, 200} {
		score := play("only gets slow", limit, 200*ms, nil)
		assert.Greater(t, score.Used, 90.0)
		assert.Less(t, score.Slowdown, 1.6)
	}
}

func TestLatencyThatIsNotOursCostsLittle(t *testing.T) {
	for _, kind := range []string{"turns slower", "heavy tail"} {
		assert.Greater(t, play(kind, 100, 300*ms, nil).Used, 96.0, kind)
	}
}

func TestAFirstRateFarTooHighDoesNotFloodAQueue(t *testing.T) {
	s := upstream.New(upstream.Named("only gets slow"), 3, 700*ms, 1)
	upstream.Play(s, perSecond(100), minute, nil)
	assert.Zero(t, s.Score().Refused, "calls timed out")
}

func TestAStallIsNoQueue(t *testing.T) {
	tl := newTimeline(100)
	tl.serve(minute, always(50*ms))
	end := tl.now + second
	tl.serve(second, func() time.Duration { return max(end-tl.now, 50*ms) })
	assert.Greater(t, tl.serve(5*second, always(50*ms)), 490)
}

func TestSlowAnswersEitherSideOfALullAreNoQueue(t *testing.T) {
	for _, lull := range []time.Duration{2 * second, 10 * minute} {
		tl := newTimeline(100)
		tl.serve(minute, always(50*ms))
		tl.serve(20*ms, always(200*ms)) // a batch ends with stragglers
		for _, a := range tl.flying {
			tl.now = a.at
			tl.Accepted(a.at, a.call)
		}
		tl.flying, tl.now = nil, tl.now+lull
		tl.serve(200*ms, always(200*ms)) // and the next has to connect again
		assert.Greater(t, tl.serve(5*second, always(50*ms)), 450, lull)
	}
}

func TestAnUpstreamThatTurnsSlowerIsNoQueue(t *testing.T) {
	tl := newTimeline(100)
	tl.serve(minute, always(50*ms))
	for latency := 50 * ms; latency < second; latency += latency / 4 {
		tl.serve(200*ms, always(latency))
	}
	tl.serve(5*second, always(second))
	assert.Greater(t, tl.serve(5*second, always(second)), 490)
}

func TestADrainEndsThoughItsCallsHang(t *testing.T) {
	tl := newTimeline(1000)
	tl.serve(20*second, always(100*ms))
	tl.serve(300*ms, always(300*ms))
	for tl.Due() < tl.now+10*ms { // until it drains
		tl.serve(ms, always(300*ms))
	}
	hung := 0
	tl.serve(5*second, func() time.Duration {
		if hung++; hung <= 8 {
			return time.Hour
		}
		return 300 * ms
	})
	assert.Greater(t, tl.serve(5*second, always(300*ms)), 4900)
}

func TestABusyMachineIsNoQueue(t *testing.T) {
	tl := newTimeline(1000)
	tl.serve(20*second, always(ms))
	tl.late = 20 * ms
	calls := 0
	for range 20 {
		calls += tl.serve(100*ms, always(25*ms)) + tl.serve(100*ms, always(ms))
	}
	assert.Greater(t, calls, 3990)
}

func TestAnItemRefusedAmongAcceptedCallsIsAtFault(t *testing.T) {
	for _, wait := range []time.Duration{0, second, 5 * second} {
		tl := settledAt(100)
		var item adapt.History
		assert.Zero(t, tl.refuse(wait, &item))
		var verdicts []adapt.Verdict
		for range 4 {
			v := tl.refuse(wait, &item)
			verdicts = append(verdicts, v)
			tl.accept(v.Behind)
		}
		assert.Equal(t, []adapt.Verdict{{Behind: 2}, {Behind: 4}, {Behind: 8}, {true, 16}}, verdicts)
		assert.InDelta(t, 100, tl.Rate(), 0, "its cuts are undone")
		assert.True(t, tl.refuse(wait, &item).UsesAttempt)
		assert.True(t, tl.refuse(wait, &item).UsesAttempt, "also once it is the only one left")
	}
}

func TestAnItemRefusedWithOthersIsNot(t *testing.T) {
	tl := settledAt(100)
	var item adapt.History
	for range 10 {
		assert.False(t, tl.refuse(0, &item).UsesAttempt)
		tl.accept(3)
		tl.refuse(0, nil)
	}
}

func TestMeetsItsGoalsOnEveryKindOfServer(t *testing.T) {
	var used, refused, kinds float64
	for _, kind := range upstream.Kinds() {
		if kind.Bounded {
			continue
		}
		score := play(kind.Name, 70, 150*ms, nil)
		assert.Greater(t, score.Used, 80.0, kind.Name)
		assert.Less(t, score.Refused, 4.0, kind.Name)
		assert.Greater(t, score.Fairness, 0.85, kind.Name)
		used, refused, kinds = used+score.Used, refused+score.Refused, kinds+1
	}
	assert.Greater(t, used/kinds, 94.0)
	assert.Less(t, refused/kinds, 1.0)
}
