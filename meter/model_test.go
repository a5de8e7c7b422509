package meter_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
)

// fuzzSeeds runs test in a bubble for each algorithm, on a few seeds or on the fuzzer's.
func fuzzSeeds(f *testing.F, seeds uint64, test func(*testing.T, sluice.Algorithm, uint64)) {
	for seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		for _, a := range storetest.Algorithms() {
			synctest.Test(t, func(t *testing.T) { test(t, a, seed) })
		}
	})
}

func sleep(d time.Duration) time.Time {
	time.Sleep(d)
	return time.Now()
}

// oddUnit gives periods that do not divide evenly into segments or tokens.
func oddUnit(seed uint64) time.Duration {
	return []time.Duration{time.Second, 1009, 7*ms + 3, 100 * time.Hour}[seed%4]
}

func FuzzStoreMatchesTheModel(f *testing.F) {
	fuzzSeeds(f, 8, func(t *testing.T, a sluice.Algorithm, seed uint64) {
		history := storetest.History(seed, 300, oddUnit(seed), a)
		storetest.Replay(t, newStore(t, 0), history, time.Nanosecond, sleep)
	})
}

// A Meter decides as a Store does on one key, if a window keeps its period and a
// bucket its limit. Reserve takes the ledger's way and AllowN the fast path's.
func FuzzMeterMatchesTheModel(f *testing.F) {
	fuzzSeeds(f, 8, func(t *testing.T, a sluice.Algorithm, seed uint64) {
		base := storetest.Limit(a, 1+int(seed%50), oddUnit(seed))
		m, model := newMeter(t, base), storetest.NewModel(time.Nanosecond)
		for i, step := range storetest.History(seed, 300, oddUnit(seed), a) {
			c := sluice.Claim{Limit: base, N: max(step.Claims[0].N, 1)}
			if a != sluice.TokenBucket {
				c.Limit.Rate.N = max(step.Claims[0].Limit.Rate.N, 1)
			}
			ds, wantErr := model.TakeAll(sleep(step.Idle), []sluice.Claim{c})
			require.NoError(t, m.SetLimit(c.Limit))
			peeked := m.Peek(c.N)
			r, err := m.Reserve(c.N)
			require.ErrorIs(t, err, wantErr, "step %d", i)
			if err != nil {
				continue
			}
			require.Equal(t, ds[0].RetryAfter, r.Delay(), "step %d", i)
			require.Equal(t, ds[0].RetryAfter, peeked.RetryAfter, "step %d", i)
			r.Cancel()
			require.Equal(t, ds[0].Allowed, m.AllowN(c.N), "step %d", i)
			require.False(t, m.AllowN(ds[0].Remaining+1), "step %d", i)
		}
	})
}

// Whatever the mix of calls and cancels, a plain limit must admit every use of
// tokens at the time it was made, and waiters must be served in order.
func FuzzMixedCallsAreNeverOver(f *testing.F) {
	fuzzSeeds(f, 40, func(t *testing.T, a sluice.Algorithm, seed uint64) {
		rng := rand.New(rand.NewPCG(seed, 1))
		l := storetest.Limit(a, 1+rng.IntN(12), time.Second)
		m := newMeter(t, l)
		type use struct {
			at          time.Time
			n           int
			waiter      *waiter
			reservation *meter.Reservation
		}
		var uses []use
		for range 150 {
			u := use{at: sleep(time.Duration(rng.IntN(2)*rng.IntN(800)) * ms), n: 1 + rng.IntN(1+rng.IntN(l.Rate.N))}
			synctest.Wait()
			switch rng.IntN(10) {
			case 0:
				u.n = m.TakeAvailable(u.n)
			case 1:
				if !m.AllowN(u.n) {
					continue
				}
			case 2:
				u.waiter = startWait(m, u.n)
			case 3, 4, 5:
				u.reservation = reserve(t, m, u.n)
				u.at = u.at.Add(u.reservation.Delay())
			default:
				if i := len(uses) - 1 - rng.IntN(4); i >= 0 && uses[i].waiter != nil {
					uses[i].waiter.cancel()
				} else if i >= 0 && uses[i].reservation != nil && !uses[i].at.Before(u.at) {
					uses[i].reservation.Cancel()
					uses[i].n = 0
				}
				continue
			}
			uses = append(uses, u)
		}

		var lastServed time.Time
		for i := range uses {
			if u := &uses[i]; u.waiter != nil {
				if <-u.waiter.done; u.waiter.err != nil {
					u.n = 0
					continue
				}
				u.at = u.at.Add(u.waiter.took)
				require.False(t, u.at.Before(lastServed), "a waiter was overtaken")
				lastServed = u.at
			}
		}
		if a == sluice.SlidingWindow {
			l.Algorithm = sluice.SlidingLog // which is its bound
		}
		slices.SortFunc(uses, func(a, b use) int { return cmp.Compare(a.at.UnixNano(), b.at.UnixNano()) })
		model := storetest.NewModel(time.Nanosecond)
		for _, u := range uses {
			if u.n > 0 {
				ds, err := model.TakeAll(u.at, []sluice.Claim{{Limit: l, N: u.n}})
				require.NoError(t, err)
				require.Zero(t, ds[0].RetryAfter, "%v: %d tokens at %v came early", l, u.n, u.at)
			}
		}
	})
}
