// Package storetest holds the tests that every sluice.Store must pass, a model
// of the four algorithms, and seeded histories to compare a Store with it.
package storetest

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// Subject is a kind of Store to test.
type Subject struct {
	// New returns a Store with no counts, and closes it through t.Cleanup.
	New func(t *testing.T) sluice.Store
	// Tick is the resolution of the Store's clock: a nanosecond or a microsecond.
	Tick time.Duration
	// RealClock is for a Store on a server whose clock cannot be faked. Without
	// it each test, New included, runs in a synctest bubble, and tests of exact
	// timelines run too.
	RealClock bool
}

// long is a period in which no token comes back while a test runs on the real clock.
const long = 1000 * 24 * time.Hour

// Run tests the subject against the contracts of sluice.Store, [Full] and reserve.Store.
func Run(t *testing.T, s Subject) {
	for _, a := range Algorithms() {
		t.Run(a.String(), func(t *testing.T) {
			for name, test := range merge(contract(), reserveContract()) {
				s.run(t, name, func(f fixture) { f.algorithm = a; test(f) })
			}
		})
	}
	s.run(t, "CountsBelongToKeyAlgorithmAndPeriod", countsBelongToKeyAlgorithmAndPeriod)
	s.run(t, "MixedHistory", func(f fixture) { f.matchModel(1, Algorithms()...) })
	if !s.RealClock {
		for name, test := range merge(timelines(), reserveTimelines()) {
			s.run(t, name, test)
		}
	}
}

func merge(tests, more map[string]func(fixture)) map[string]func(fixture) {
	maps.Copy(tests, more)
	return tests
}

func (s Subject) run(t *testing.T, name string, test func(fixture)) {
	body := func(t *testing.T) { test(fixture{T: t, subject: s, store: s.New(t)}) }
	t.Run(name, func(t *testing.T) {
		if s.RealClock {
			body(t)
		} else {
			synctest.Test(t, body)
		}
	})
}

// A fixture is one test and its Store.
type fixture struct {
	*testing.T
	subject   Subject
	store     sluice.Store
	algorithm sluice.Algorithm
}

// claim returns a claim against a quota that does not come back during the test.
func (f fixture) claim(key string, quota, n int) sluice.Claim {
	return sluice.Claim{Key: key, Limit: Limit(f.algorithm, quota, long), N: n}
}

func (f fixture) take(c sluice.Claim) sluice.Decision {
	f.Helper()
	return f.takeAll(c)[0]
}

func (f fixture) takeAll(cs ...sluice.Claim) []sluice.Decision {
	f.Helper()
	ds, err := Step{Claims: cs}.Do(f.store)
	require.NoError(f, err)
	require.Len(f, ds, len(cs))
	return ds
}

// admitted makes the claim the given number of times, and counts its successes.
func (f fixture) admitted(c sluice.Claim, times int) (n int) {
	f.Helper()
	for range times {
		if f.take(c).Allowed {
			n++
		}
	}
	return n
}

// expect checks a verdict and what remains after it.
func (f fixture) expect(d sluice.Decision, allowed bool, remaining int) {
	f.Helper()
	assert.Equal(f, allowed, d.Allowed, "Allowed of %+v", d)
	assert.Equal(f, remaining, d.Remaining, "Remaining of %+v", d)
}

// matchModel compares the Store with the Model on a random history.
func (f fixture) matchModel(seed uint64, algorithms ...sluice.Algorithm) {
	if !f.subject.RealClock {
		Replay(f.T, f.store, History(seed, 300, time.Second, algorithms...), f.subject.Tick, func(d time.Duration) time.Time {
			time.Sleep(d)
			return time.Now()
		})
		return
	}
	// The model's clock stands still, and the periods are too long for the server's
	// to release anything. Buckets keep one rate, since a slower one would stretch
	// the little progress they make meanwhile.
	history := History(seed, 100, long, algorithms...)
	for _, step := range history {
		for i := range step.Claims {
			if l := &step.Claims[i].Limit; l.Algorithm == sluice.TokenBucket && l.Rate.N > 0 {
				l.Rate = sluice.Rate{N: 7, Per: time.Hour * 24}
			}
		}
	}
	start := time.Now().Truncate(f.subject.Tick)
	replay(f.T, f.store, history, f.subject.Tick,
		func(time.Duration) time.Time { return start },
		func() time.Duration { return time.Since(start) + time.Second })
}
