package limit_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/testkit/storetest"
)

const start = 1000 * time.Hour

func bucket(perSecond, burst int) booking.Limit {
	return booking.LimitOf(sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.PerSecond(perSecond), Burst: burst})
}

func window(n int, per time.Duration) booking.Limit {
	return booking.LimitOf(storetest.Limit(sluice.SlidingWindow, n, per))
}

func three() []booking.Limit {
	limits := []booking.Limit{window(1e9, time.Second), window(1e9, time.Minute), bucket(1e6, 1e9)}
	for i := range limits {
		limits[i].Margin = 50 * time.Millisecond
	}
	return limits
}

func wait(s *limit.Set, now time.Duration, cost ...int64) time.Duration {
	at, _ := s.Due(now, cost, 0)
	return at - now
}

// A Line is tested through the Stores, against the limits themselves.
func TestSetDecidesAsALineDoes(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		limits := []booking.Limit{bucket(1+rng.IntN(200), 20), booking.LimitOf(storetest.Limit(sluice.Algorithm(2+seed%3), 40, time.Second))}
		limits[seed%2].Margin = time.Duration(rng.IntN(200)) * time.Millisecond
		counts := map[booking.CountID]limit.Count{limits[0].ID(): {Bucket: new(limit.Bucket)}, limits[1].ID(): {Window: new(limit.Window)}}
		set, line, now := limit.NewSet(limits), new(limit.Line), start
		var forSet, forLine []booking.Correction
		for range 300 {
			now += time.Duration(rng.Int64N(int64(60 * time.Millisecond)))
			cost := []int64{rng.Int64N(8), rng.Int64N(8)}
			req := booking.Request{Limits: limits, Calls: []booking.Call{{Cost: cost, Times: 1}}, Headroom: 0.1}
			if i := len(forSet) - 1 - rng.IntN(12); i >= 0 {
				set.Correct(now, &forSet[i])
				req.Corrections = append(req.Corrections, forLine[i])
				forSet[i].N, forLine[i].N = 0, 0
			}
			var reply booking.Reply
			line.Book(now, &req, &reply, func(l *booking.Limit) limit.Count { return counts[l.ID()] })
			at, tightest := set.Due(now, cost, 0.1)
			require.Equal(t, reply.Wait, at-now, "seed %d", seed)
			require.Equal(t, reply.Wait, reply.Counts[tightest].Wait, "seed %d", seed)
			if at == now {
				i := rng.IntN(2)
				n := rng.Int64N(10) - cost[i]
				forSet = append(forSet, booking.Correction{Limit: limits[i], Receipt: set.Charge(now, cost), N: n})
				forLine = append(forLine, booking.Correction{Limit: limits[i], Receipt: reply.Grants[0].Receipt, N: n})
			}
		}
	}
}

func TestLateTimerCostsABucketNothingAndGivesAWindowNothing(t *testing.T) {
	greedy := func(l booking.Limit) (calls int) {
		s := limit.NewSet([]booking.Limit{l})
		for now := start; now < start+time.Second; now += time.Millisecond {
			for ; wait(s, now, 1) == 0; calls++ {
				s.Charge(now, []int64{1})
			}
			s.Late = time.Millisecond
		}
		return calls
	}
	assert.Equal(t, 1+9990, greedy(bucket(10_000, 1)))
	assert.Equal(t, 100, greedy(window(1, 10*time.Millisecond)))
}

func TestChangeKeepsWhatIsInUse(t *testing.T) {
	for name, tc := range map[string]struct {
		from, to booking.Limit
		want     time.Duration
	}{
		"a smaller Burst is no debt":  {bucket(1, 100), bucket(1, 1), time.Second},
		"a larger one adds no tokens": {bucket(1, 100), bucket(1, 500), time.Second},
		"a new rate":                  {bucket(1, 100), bucket(10, 100), 100 * time.Millisecond},
		"a larger window":             {window(100, time.Minute), window(101, time.Minute), 0},
		"another period":              {window(100, time.Minute), window(50, time.Hour), time.Hour},
		"another algorithm":           {window(100, time.Minute), bucket(2, 50), 500 * time.Millisecond},
	} {
		s := limit.NewSet([]booking.Limit{tc.from})
		s.Charge(start, []int64{100})
		s.Change(start, []booking.Limit{tc.to})
		assert.Equal(t, tc.want, wait(s, start, 1), name)
		assert.Greater(t, s.End(), start, name)
	}
}

func TestRefundDoesNotReachACountThatCameLater(t *testing.T) {
	l := window(10, time.Minute)
	s := limit.NewSet([]booking.Limit{l})
	refund := booking.Correction{Limit: l, Receipt: s.Charge(start, []int64{5}), N: -5}
	s.Change(start, nil)
	s.Correct(start, &refund)
	s.Change(start, []booking.Limit{l})
	s.Charge(start, []int64{10})
	s.Correct(start, &refund)
	assert.Equal(t, time.Minute, wait(s, start, 1))
}

func TestSetAllocatesNothingForACall(t *testing.T) {
	s, now, cost := limit.NewSet(three()), start, []int64{1, 1, 100}
	assert.Zero(t, testing.AllocsPerRun(10_000, func() {
		now += time.Microsecond
		s.Due(now, cost, 0)
		s.Charge(now, cost)
	}))
}

func BenchmarkSetOfThree(b *testing.B) {
	s, now, cost := limit.NewSet(three()), start, []int64{1, 1, 1}
	for b.Loop() {
		now += 200
		s.Due(now, cost, 0)
		s.Charge(now, cost)
	}
}
