package pace

import (
	"sync"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// Tick is how long tokens are left to gather at high rates. A batch of them costs
// far less than a wake-up each.
const Tick = time.Millisecond

// Alarm is a timer that is set to a Clock's times. The caller serializes its methods.
type Alarm struct {
	timer    *time.Timer
	at       time.Duration
	nextTick time.Duration

	ring  func()         // nil if it rings on a channel
	calls sync.WaitGroup // counts the calls of ring that are under way, and the one that the timer is set for
}

// NewAlarm returns an Alarm that rings on C, and is not set.
func NewAlarm() Alarm {
	timer := time.NewTimer(arith.Never)
	timer.Stop()
	return Alarm{timer: timer, at: arith.Never}
}

// NewAlarmFunc returns an Alarm that calls ring on a new goroutine, and is not set.
func NewAlarmFunc(ring func()) Alarm { return Alarm{ring: ring, at: arith.Never} }

// C returns the channel on which the alarm rings.
func (a *Alarm) C() <-chan time.Time { return a.timer.C }

// At returns the time that the alarm was last set to.
func (a *Alarm) At() time.Duration { return a.at }

// Set replaces the time at which the alarm rings. arith.Never turns it off.
func (a *Alarm) Set(now, at time.Duration) {
	if at == a.at && at > now {
		return
	}
	a.at = at
	// Timers of length 0 can crash the race detector inside a synctest bubble.
	wait := max(at-now, 1)
	switch {
	case at == arith.Never:
		if a.timer.Stop() && a.ring != nil { // the call that it was set for will not happen
			a.calls.Done()
		}
	case a.ring == nil:
		a.timer.Reset(wait)
	case a.timer == nil:
		a.calls.Add(1)
		a.timer = time.AfterFunc(wait, func() {
			defer a.calls.Done()
			a.ring()
		})
	default:
		a.calls.Add(1)
		if a.timer.Reset(wait) { // the call that it was set for will not happen
			a.calls.Done()
		}
	}
}

// Batch is Set for an owner whose rate may be higher than timers can follow. While the owner is
// late, the alarm rings at most once a Tick, and each ring serves a batch. On an exact clock
// nobody is late, so it rings on time.
func (a *Alarm) Batch(m Moment, at time.Duration) {
	if m.Late > 0 && at != arith.Never {
		at = max(at, a.NextTick(m.Now))
	}
	a.Set(m.Now, at)
}

// NextTick returns the end of the current tick, starting one if need be.
func (a *Alarm) NextTick(now time.Duration) time.Duration {
	if a.nextTick <= now {
		a.nextTick = now + Tick
	}
	return a.nextTick
}

// Join waits for the calls of ring that are under way. The alarm must be off for good.
func (a *Alarm) Join() { a.calls.Wait() }
