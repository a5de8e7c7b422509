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
// On an exact clock, such as synctest's, no timer is late: Slack stays 0, or within
// the tick that a Sender chose to sleep. A Clock is not safe for concurrent use.
type Clock struct {
	origin    time.Time
	last      Moment
	due, wake time.Duration
	most      time.Duration // that the slack may grow to, as time passes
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
	now := time.Since(c.origin)
	elapsed := now - c.last.Now
	if c.most = max(c.most-elapsed/fade, 0); now-HandOff >= c.seen {
		c.most = 0
	}
	slack := min(c.last.Slack+elapsed, c.most)
	if late := min(now-c.due, MaxLate); late > 0 {
		slack, c.seen = max(slack, late), now
		if now > c.wake {
			late = min(late+HandOff, MaxLate) // catching up takes time too
		}
		c.most = max(c.most, late)
	}
	c.last = Moment{now, slack}
	return c.last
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

// Restart forgets the lateness so far, which a new rate or the end of a pause
// must not turn into tokens.
func (c *Clock) Restart() {
	c.last.Slack, c.most, c.due, c.wake = 0, 0, arith.Never, arith.Never
}
