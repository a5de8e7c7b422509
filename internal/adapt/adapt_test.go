package adapt_test

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/arith"
)

func TestLateTimersLoseNoCalls(t *testing.T) {
	c := adapt.New(perSecond(50_000), 0)
	var now time.Duration
	var calls int
	for now < 20*second {
		now = c.Due() + ms
		for c.Due() <= now {
			c.Accepted(now, c.Start(now, ms))
			if now >= 10*second {
				calls++
			}
		}
	}
	assert.InEpsilon(t, 500_000, calls, 0.001)
}

func TestHungCallsDoNotStopTheRest(t *testing.T) {
	tl := newTimeline(100)
	tl.acceptFor(minute)
	for range 2 { // the second of two calls is refused, which sets the window to one
		first := tl.start()
		tl.refuse(0, nil)
		tl.Accepted(tl.now, first)
	}
	tl.start()
	assert.Equal(t, tl.now+second, tl.Due())
}

func TestANewCeilingReachesTheNextCall(t *testing.T) {
	tl := settledAt(100)
	tl.SetCeiling(arith.Rate{N: 1, Per: time.Hour})
	assert.Equal(t, tl.now+time.Hour, tl.Due())
	tl.SetCeiling(perSecond(100))
	assert.Equal(t, tl.now+100*ms, tl.Due())

	tl.refuse(minute, nil)
	tl.SetCeiling(perSecond(1))
	assert.Equal(t, tl.now+minute, tl.Due(), "but does not end a pause")
}

func TestStateIsSmall(t *testing.T) {
	assert.LessOrEqual(t, reflect.TypeFor[adapt.Controller]().Size(), uintptr(416))
	assert.LessOrEqual(t, reflect.TypeFor[adapt.History]().Size(), uintptr(24))
}

// Whatever the answers and their order, it keeps to the ceiling and to every
// Retry-After, and it gets back to the ceiling once all is well.
func TestRandomAnswersBreakNothing(t *testing.T) {
	spans := []time.Duration{0, 0, 0, 1, ms, 40 * ms, second, 3 * second, time.Hour}
	ceilings := []arith.Rate{{N: 1, Per: 24 * time.Hour}, perSecond(1), perSecond(7), perSecond(60)}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		span := func() time.Duration { return spans[random.IntN(1+int(seed)%len(spans))] }
		ceiling := ceilings[random.IntN(len(ceilings))]
		top := float64(ceiling.N) / ceiling.Per.Seconds()
		tl := &timeline{Controller: adapt.New(ceiling, 0)}
		var flying []adapt.Call
		var items [5]adapt.History
		var notBefore time.Duration
		for range 1000 {
			if len(flying) == 0 || random.IntN(2) == 0 && tl.Due() <= tl.now+minute {
				flying = append(flying, tl.start())
				require.GreaterOrEqual(t, tl.now, notBefore, "seed %d", seed)
				notBefore = tl.now + ceiling.Per/time.Duration(ceiling.N) - time.Microsecond
				continue
			}
			i := random.IntN(len(flying))
			tl.now += span()
			switch n := random.IntN(40); {
			case n < int(seed%20):
				wait := span()
				tl.Refused(tl.now, flying[i], wait, &items[random.IntN(len(items))])
				notBefore = max(notBefore, tl.now+wait)
			case n == 39:
				tl.Ignore(flying[i])
			default:
				tl.Accepted(tl.now, flying[i])
			}
			flying = slices.Delete(flying, i, i+1)
			require.True(t, tl.Rate() > 0 && tl.Rate() <= top, "seed %d: rate %v", seed, tl.Rate())
		}
		for _, call := range flying {
			tl.Ignore(call)
		}
		tl.accept(1)
		tl.acceptFor(20 * minute) // a hold can last twelve
		require.InEpsilon(t, top, tl.Rate(), 1e-9, "seed %d", seed)
	}
}

func TestTheLongestWaitDoesNotOverflow(t *testing.T) {
	tl := settledAt(10)
	tl.refuse(math.MaxInt64, nil)
	assert.Equal(t, arith.Never, tl.Due())
}
