package pace

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// tick is how long tokens are left to gather at high rates. A batch of them costs
// far less than a wake-up each.
const tick = time.Millisecond

// Alarm is a timer that is set to a Clock's times. The caller serializes its methods.
type Alarm struct {
	timer    *time.Timer
	at       time.Duration
	nextTick time.Duration
}

// NewAlarm returns an Alarm that is not set.
func NewAlarm() Alarm {
	a := Alarm{timer: time.NewTimer(arith.Never), at: arith.Never}
	a.timer.Stop()
	return a
}

// C returns the channel on which the alarm rings.
func (a *Alarm) C() <-chan time.Time { return a.timer.C }

// Set replaces the time at which the alarm rings. arith.Never turns it off.
func (a *Alarm) Set(now, at time.Duration) {
	switch {
	case at == a.at && at > now:
	case at == arith.Never:
		a.timer.Stop()
	default:
		// Timers of length 0 can crash the race detector inside a synctest bubble.
		a.timer.Reset(max(at-now, 1))
	}
	a.at = at
}

// Batch is Set, but rings at most once a tick for an owner who is running late
// anyway. On an exact clock it is exact.
func (a *Alarm) Batch(m Moment, at time.Duration) {
	if m.Slack > 0 {
		at = max(at, a.tick(m.Now))
	}
	a.Set(m.Now, at)
}

// tick returns the end of the current tick, starting one if need be.
func (a *Alarm) tick(now time.Duration) time.Duration {
	if a.nextTick <= now {
		a.nextTick = now + tick
	}
	return a.nextTick
}
