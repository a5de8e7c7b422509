package redislimit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/internal/script"
)

func TestCountsMoveBackWithTheClock(t *testing.T) {
	t.Parallel()
	onBothLuas(t, func(t *testing.T, fresh func() (*redislimit.Store, func(time.Duration) time.Time)) {
		eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
			for _, step := range []time.Duration{time.Second, 90 * time.Second, time.Hour + 7*time.Second} {
				s, pass := fresh()
				c := claim(a, "k", 5, time.Minute)
				admitted(t, s, c, 2)
				pass(4 * time.Second)
				take(t, s, c)
				pass(-step)
				assert.Equal(t, 2, admitted(t, s, c, 5), "a step of %v frees nothing", step)
				wait := take(t, s, c).RetryAfter
				assert.LessOrEqual(t, wait, time.Minute+time.Second, "nor does it cost more than a moment")
				pass(wait - time.Microsecond)
				assert.False(t, take(t, s, c).Allowed, step)
				pass(time.Microsecond)
				assert.True(t, take(t, s, c).Allowed, step)
			}
		})
	})
}

// Its times are then as far in the future as if the clock had stepped back.
func TestACountThatIsBookedFarAheadIsNotMovedBack(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		s, pass := clocked(t, server, server.Client())
		c := claim(a, "k", 1, time.Minute)
		for i := range 10 {
			wait, _ := bookOne(t, s, c, time.Hour)
			require.Equal(t, time.Duration(i)*time.Minute, wait)
		}
		pass(time.Minute)
		assert.Equal(t, 9*time.Minute, take(t, s, c).RetryAfter)
		pass(-time.Hour - time.Minute)
		assert.Equal(t, 10*time.Minute, take(t, s, c).RetryAfter, "unless it has")
		pass(time.Minute)
		assert.Equal(t, 9*time.Minute, take(t, s, c).RetryAfter)
	})
}

func TestPausesMoveBackWithTheClockAndHoldsLapse(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, pass := clocked(t, server, server.Client())
	c := claim(sluice.SlidingWindow, "k", 10, long)
	take(t, s, c)
	large, small := calls(c, 1), calls(c, 1)
	large.Calls[0].Cost[0], large.Waiter.ID, large.Waiter.Pause = 10, 2, 5*time.Second
	book(t, s, large)
	require.True(t, book(t, s, small).Behind)
	pass(-time.Hour)
	assert.Equal(t, 5*time.Second, book(t, s, small).Paused)
	pass(5 * time.Second)
	assert.Len(t, book(t, s, small).Starts, 1)
}

// Its edges come from this machine's clock.
func TestACalendarNeedsNoExactClock(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	zone, err := time.LoadLocation("America/Los_Angeles")
	require.NoError(t, err)
	c := sluice.Claim{Key: "k", Limit: sluice.Limit{Algorithm: sluice.FixedWindow, Rate: sluice.PerMonth(1), Zone: zone.String()}}
	for _, off := range []time.Duration{0, -sluice.Month / 2, sluice.Month} {
		s, pass := clocked(t, server, server.Client())
		now := pass(time.Since(pass(0)).Truncate(time.Second) + off).In(zone)
		next := time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, zone)
		assert.Equal(t, next.Sub(now), take(t, s, c).ResetAfter, off)
		assert.Empty(t, book(t, s, calls(c, 1)).Starts, "a waiter has the same count")
	}
}

func TestWaitersGoOnAfterTheClockWasAnHourOff(t *testing.T) {
	t.Parallel()
	const withOffset = `
		local real = redis.call
		local redis = {pcall = redis.pcall, call = function(command, ...)
			local value = real(command, ...)
			return command == 'TIME' and {value[1] + real('GET', 'offset'), value[2]} or value
		end}
	`
	server := redistest.Start(t)
	s := redislimit.NewWithSource(server.Client(), withOffset+script.Source(), patient)
	defer s.Close()
	ctx, cancel := context.WithTimeout(bg, patient)
	defer cancel()
	eachAlgorithm(t, func(t *testing.T, a sluice.Algorithm) {
		limiter := forKey(t, s, claim(a, "", 2, 20*time.Millisecond).Limit)
		for _, offset := range []int{0, 3600, 0, -3600, 0} {
			server.Do("SET", "offset", offset)
			for range 8 {
				require.NoError(t, limiter.Wait(ctx), offset)
			}
		}
	})
}
