package storetest

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// Algorithms returns the four algorithms.
func Algorithms() []sluice.Algorithm {
	return []sluice.Algorithm{sluice.TokenBucket, sluice.FixedWindow, sluice.SlidingWindow, sluice.SlidingLog}
}

// Limit returns a limit of n in each period, with a Burst of n if it takes one.
func Limit(a sluice.Algorithm, n int, per time.Duration) sluice.Limit {
	l := sluice.Limit{Algorithm: a, Rate: sluice.Rate{N: n, Per: per}}
	if a == sluice.TokenBucket {
		l.Burst = max(n, 1)
	}
	return l
}

// A Step is a pause and then one call: Take for one claim, TakeAll for several.
type Step struct {
	Idle   time.Duration
	Claims []sluice.Claim
}

// History returns a random history on a few keys, with costs, changes of limit,
// rates of 0, claims that share a count, costs that cannot fit and long idles.
// Periods are 1, 2 or 13 units, and idles are whole thousandths of a unit.
func History(seed uint64, steps int, unit time.Duration, algorithms ...sluice.Algorithm) []Step {
	rng := rand.New(rand.NewPCG(seed, 0))
	size := pick(rng, 3, 10, 40, 1000)
	limit := func() sluice.Limit {
		l := Limit(pick(rng, algorithms...), 1+rng.IntN(size), unit*pick[time.Duration](rng, 1, 1, 2, 13))
		if l.Burst > 0 {
			l.Burst = 1 + rng.IntN(size)
		}
		return l
	}
	limits := []sluice.Limit{limit(), limit(), limit()}
	history := make([]Step, steps)
	for i := range history {
		step := &history[i]
		if rng.IntN(25) == 0 {
			limits[rng.IntN(len(limits))] = limit()
		}
		thousandths := pick(rng, 0, 0, 0, 0, 1, 100, rng.IntN(30), rng.IntN(30), rng.IntN(300))
		if rng.IntN(40) == 0 {
			thousandths = pick(rng, 999, 1000, 2000, 13_000, rng.IntN(100_000))
		}
		step.Idle = time.Duration(thousandths) * (unit / 1000)
		for range pick(rng, 1, 1, 1, 1, 2, 3) {
			c := sluice.Claim{Key: pick(rng, "a", "a", "b"), Limit: pick(rng, limits...)}
			quota := c.Limit.Quota()
			c.N = pick(rng, 0, 1, 1, rng.IntN(quota/4+1), rng.IntN(quota/4+1), rng.IntN(quota+2))
			if rng.IntN(50) == 0 {
				c.Limit.Rate.N = 0
			}
			step.Claims = append(step.Claims, c)
		}
	}
	return history
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// Do makes the step's call.
func (s Step) Do(store sluice.Store) ([]sluice.Decision, error) {
	if len(s.Claims) != 1 {
		return store.TakeAll(context.Background(), s.Claims)
	}
	d, err := store.Take(context.Background(), s.Claims[0])
	return []sluice.Decision{d}, err
}

// Replay plays a history on an empty store and on a [Model], and requires equal
// decisions. pass moves the store's clock on by whole ticks, and returns its time.
func Replay(t *testing.T, store sluice.Store, history []Step, tick time.Duration, pass func(time.Duration) time.Time) {
	t.Helper()
	replay(t, store, history, tick, pass, func() time.Duration { return 0 })
}

// replay lets the times of a decision differ by what slop returns after the call.
func replay(t *testing.T, store sluice.Store, history []Step, tick time.Duration, pass func(time.Duration) time.Time, slop func() time.Duration) {
	t.Helper()
	model := NewModel(tick)
	for i, step := range history {
		want, wantErr := model.TakeAll(pass(step.Idle), step.Claims)
		got, err := step.Do(store)
		require.ErrorIs(t, err, wantErr, "step %d: %+v", i, step)
		if err != nil {
			continue
		}
		require.Len(t, got, len(want))
		for j := range got {
			if (got[j].RetryAfter - want[j].RetryAfter).Abs() <= slop() {
				got[j].RetryAfter = want[j].RetryAfter
			}
			if (got[j].ResetAfter - want[j].ResetAfter).Abs() <= slop() {
				got[j].ResetAfter = want[j].ResetAfter
			}
		}
		require.Equal(t, want, got, "step %d: %+v", i, step)
	}
}
