package redislimit_test

import (
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/internal/testkit/storetest"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// These tests need a real server, whose Lua prints and rounds numbers as miniredis's does not.

// withClock makes a script read the time in microseconds from a key, and set no expiry, so that
// a real server can play a history of days in a moment.
const withClock = `
	local real = redis.call
	local redis = {pcall = redis.pcall, call = function(command, key, ...)
		if command == 'TIME' then return {0, real('GET', 'clock')} end
		if command == 'SET' and select(2, ...) == 'PX' then return real(command, key, (...)) end
		if command ~= 'PEXPIRE' then return real(command, key, ...) end
	end}
`

// clocked returns an empty Store, and a function that moves its clock and returns the time.
func clocked(t *testing.T, server *redistest.Server, client *redis.Client) (*redislimit.Store, func(time.Duration) time.Time) {
	server.Do("FLUSHALL")
	s := redislimit.NewWithSource(client, withClock+script.Source(), patient)
	t.Cleanup(s.Close)
	now := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // as in a bubble
	pass := func(d time.Duration) time.Time {
		now = now.Add(d)
		server.Do("SET", "clock", now.UnixMicro())
		return now
	}
	pass(0)
	return s, pass
}

func TestDecidesAsMeterDoes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	for seed := range uint64(12) {
		history := storetest.History(seed, 400, time.Second, storetest.Algorithms()...)
		want, wantErr := make([][]sluice.Decision, len(history)), make([]error, len(history))
		synctest.Test(t, func(t *testing.T) {
			local, err := meter.NewStore(meter.StoreConfig{})
			require.NoError(t, err)
			defer local.Close()
			for i, step := range history {
				time.Sleep(step.Idle)
				want[i], wantErr[i] = step.Do(local)
			}
		})

		s, pass := clocked(t, server, client)
		for i, step := range history {
			pass(step.Idle)
			got, err := step.Do(s)
			where := fmt.Sprintf("seed %d, step %d: %+v", seed, i, step)
			if wantErr[i] != nil {
				require.ErrorIs(t, err, sluice.ErrTooLarge, where)
				continue
			}
			require.NoError(t, err, where)
			for j, w := range want[i] {
				// Each change of a bucket's period rounds to the tick, and the ticks differ.
				const rounding = float64(50 * time.Microsecond)
				require.Equal(t, w.Allowed, got[j].Allowed, where)
				require.Equal(t, w.Remaining, got[j].Remaining, where)
				require.InDelta(t, w.RetryAfter, got[j].RetryAfter, rounding, where)
				require.InDelta(t, w.ResetAfter, got[j].ResetAfter, rounding, where)
			}
		}
	}
}

func TestMatchesTheModelToTheMicrosecond(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := server.Client()
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		for seed, unit := range []time.Duration{time.Millisecond, 7 * time.Millisecond, time.Second, 24 * time.Hour} {
			s, pass := clocked(t, server, client)
			storetest.Replay(t, s, storetest.History(uint64(seed), 300, unit, a), time.Microsecond, pass)
		}
	})
}

func TestHugeAndOddRatesAreExact(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	t.Run("Floats", func(t *testing.T) { hugeAndOddRates(t, server, server.Client()) })
	server.Do("SCRIPT", "FLUSH")
	t.Run("Integers", func(t *testing.T) { hugeAndOddRates(t, server, lua54Client(t, server)) })
}

func hugeAndOddRates(t *testing.T, server *redistest.Server, client *redis.Client) {
	const huge = min(math.MaxInt, 999_999_999_999_989)
	for _, rate := range []sluice.Rate{
		{N: huge, Per: 30 * 24 * time.Hour},
		{N: 1_000_000_000, Per: 24 * time.Hour},
		{N: 2_000_000_011, Per: time.Second},
		{N: 1_000_003, Per: 365 * 24 * time.Hour},
	} {
		for _, a := range storetest.Algorithms() {
			var history []storetest.Step
			for i := range 80 {
				history = append(history, storetest.Step{
					Idle:   (rate.Per / time.Duration(3+i%11)).Truncate(time.Microsecond),
					Claims: []sluice.Claim{{Key: "k", Limit: storetest.Limit(a, rate.N, rate.Per), N: rate.N / (2 + i%5)}},
				})
			}
			s, pass := clocked(t, server, client)
			storetest.Replay(t, s, history, time.Microsecond, pass)
		}
	}

	s, _ := clocked(t, server, client)
	thirds := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.Every(time.Second / 3), Burst: 1_000_000}
	assert.Equal(t, 1_000_000*(time.Second/3), take(t, s, sluice.Claim{Limit: thirds, N: 1_000_000}).ResetAfter)
	assert.Equal(t, 333_334*time.Microsecond, take(t, s, claim(sluice.SlidingLog, "k", 1, time.Second/3)).ResetAfter)
	aeons := sluice.Limit{Algorithm: sluice.TokenBucket, Rate: sluice.Every(long), Burst: huge}
	assert.Greater(t, take(t, s, sluice.Claim{Key: "slow", Limit: aeons, N: huge}).ResetAfter, 250*365*24*time.Hour, "as far as a Duration goes")
}
