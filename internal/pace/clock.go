// Package pace turns the rate arithmetic into real time: a Clock that knows how
// late its owner is, an Alarm, and the paced send behind tokenchan and leakyqueue.
package pace

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

const (
	// MaxLate is the longest delay whose tokens are still delivered. The rest of
	// a longer stall is forfeited, so that it cannot end in a flood.
	MaxLate = 20 * time.Millisecond
	// HandOff is how long a caller may take to come back for its next token.
	// After a longer pause it was the caller who was late, which earns nothing.
	HandOff = time.Millisecond
	// fade is how many times its own length a slack lasts while callers keep coming.
	// Callers who are a few percent faster than the rate have caught up by then.
	fade = 16
)

// Moment is one reading of a Clock: the arguments of arith.Balance.Advance.
type Moment struct {
	Now   time.Duration
	Slack time.Duration
}

// Clock reads monotonic time for one pacer, and tells the pacer's own lateness
// from its callers'. Go's timers fire about a millisecond late, so a pacer that
// held only Burst tokens on waking would deliver a fraction of any high rate.
//
// On an exact clock, such as synctest's, nothing is late and Slack stays 0.
// A Clock is not safe for concurrent use.
type Clock struct {
	origin    time.Time
	last      Moment
	due, wake time.Duration
	seen      time.Duration // when a caller last showed up
}

// NewClock returns a Clock that starts at 0.
func NewClock() Clock {
	return Clock{origin: time.Now(), due: arith.Never, wake: arith.Never}
}

// Read returns the time, and the lateness whose tokens callers may still take.
// That slack fades, and ends once no reading has been made for HandOff.
func (c *Clock) Read() Moment {
	c.seen = c.peek().Now
	return c.last
}

// peek is a reading that no caller asked for, and so keeps no slack alive.
func (c *Clock) peek() Moment {
	m := Moment{Now: time.Since(c.origin)}
	if m.Now-HandOff < c.seen {
		m.Slack = max(c.last.Slack-(m.Now-c.last.Now)/fade, 0)
	}
	if late := m.Now - c.due; late > 0 {
		if m.Now > c.wake {
			late += HandOff // catching up takes time too
		}
		m.Slack, c.seen = max(m.Slack, min(late, MaxLate)), m.Now
	}
	c.last = m
	return m
}

// Last returns the latest reading.
func (c *Clock) Last() Moment { return c.last }

// Expect records that a caller is waiting for a token that comes due then, so
// any time past it is the pacer's lateness. With arith.Never, nobody waits.
func (c *Clock) Expect(due time.Duration) {
	if due <= c.last.Now {
		due = min(due, c.due) // still behind: the lateness goes on growing
	}
	c.due, c.wake = due, due
}

// Restart forgets the lateness so far, which a new rate must not turn into tokens.
func (c *Clock) Restart() {
	c.last.Slack, c.due, c.wake = 0, arith.Never, arith.Never
}

// Alarm is a timer that is set to a Clock's times. The caller serializes Set.
type Alarm struct {
	timer *time.Timer
	at    time.Duration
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
		a.timer.Reset(at - now)
	}
	a.at = at
}
