package pace_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

const ms = time.Millisecond

func TestLateIsThePacersOwnLateness(t *testing.T) {
	for name, c := range map[string]struct{ due, woke, want time.Duration }{
		"nobody waits": {arith.Never, time.Second, 0},
		"early":        {10 * ms, 5 * ms, 0},
		"on time":      {10 * ms, 10 * ms, 0},
		"late":         {10 * ms, 13 * ms, 3 * ms},
		"stalled":      {10 * ms, time.Hour, pace.MaxLate},
	} {
		synctest.Test(t, func(t *testing.T) {
			clock := pace.NewClock(pace.Zero())
			clock.Expect(c.due)
			time.Sleep(c.woke)
			want := pace.Moment{Now: c.woke, Late: c.want}
			assert.Equal(t, want, clock.Read(), name)
			assert.Equal(t, want, clock.Last(), name)
		})
	}
}

func TestLateIsShortLived(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*pace.Clock)
		kept bool
	}{
		"a prompt caller":         {func(*pace.Clock) { time.Sleep(pace.HandOff - 1) }, true},
		"a late caller":           {func(*pace.Clock) { time.Sleep(pace.HandOff) }, false},
		"back within an interval": {func(c *pace.Clock) { c.SetRate(arith.Rate{N: 1, Per: 5 * ms}); time.Sleep(5*ms - 1) }, true},
		"away for an interval":    {func(c *pace.Clock) { c.SetRate(arith.Rate{N: 1, Per: 5 * ms}); time.Sleep(5 * ms) }, false},
		"away from a slow rate":   {func(c *pace.Clock) { c.SetRate(arith.Rate{N: 1, Per: time.Hour}); time.Sleep(pace.MaxLate) }, false},
		"a new rate":              {(*pace.Clock).Restart, false},
		"a second of prompt callers": {func(clock *pace.Clock) {
			for range 2000 {
				time.Sleep(ms / 2)
				clock.Read()
			}
		}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			clock := pace.NewClock(pace.Zero())
			clock.Expect(ms)
			time.Sleep(time.Second)
			clock.Read()
			clock.Expect(arith.Never)
			c.then(&clock)
			assert.Equal(t, c.kept, clock.Read().Late > 0, name)
		})
	}
}

func TestAlarmRingsOnceAtTheLastTimeSet(t *testing.T) {
	for name, c := range map[string]struct{ set, want []time.Duration }{
		"never set": {},
		"set":       {[]time.Duration{5 * ms}, []time.Duration{5 * ms}},
		"set twice": {[]time.Duration{5 * ms, 5 * ms}, []time.Duration{5 * ms}},
		"earlier":   {[]time.Duration{5 * ms, 2 * ms}, []time.Duration{2 * ms}},
		"later":     {[]time.Duration{0, 9 * ms}, []time.Duration{9 * ms}},
		"off":       {[]time.Duration{0, arith.Never}, nil},
		"on again":  {[]time.Duration{5 * ms, arith.Never, 5 * ms}, []time.Duration{5 * ms}},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, alarm := time.Now(), pace.NewAlarm()
			for _, at := range c.set {
				alarm.Set(0, at)
			}
			var rang []time.Duration
			for time.Since(start) < time.Hour {
				select {
				case <-alarm.C():
					rang = append(rang, time.Since(start))
				case <-time.After(time.Hour):
				}
			}
			assert.Equal(t, c.want, rang, name)
		})
	}
}
