// Package pace turns the rate arithmetic into real time: a Clock that knows how
// late its owner is, and an Alarm.
package pace

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

const (
	// MaxLate is the longest delay whose tokens are still delivered. The rest of
	// a longer stall is forfeited, so that it cannot end in a flood.
	MaxLate = 20 * time.Millisecond
	// HandOff is the least time that a caller has to come back for its next token
	// and still count as waiting. See Grace.
	HandOff = time.Millisecond
	// fade is how many times its own length a lateness lasts while callers keep
	// coming. Callers who are a few percent faster than the rate have caught up by then.
	fade = 16
)

// Grace returns how long a caller may take to come back for its next token at rate
// r: one interval, but at least HandOff and at most MaxLate. After a longer absence
// it was the caller who was late, which earns nothing.
func Grace(r arith.Rate) time.Duration {
	return min(max(r.Per/time.Duration(max(r.N, 1)), HandOff), MaxLate)
}

// Moment is one reading of a Clock: the arguments of arith.Balance.Advance.
type Moment struct {
	Now  time.Duration
	Late time.Duration // a bucket may overfill by what it earns in this time
}

// Clock reads the time for one pacer, and tells the pacer's own lateness from its
// callers'. Go's timers fire about a millisecond late, so a pacer that held only
// Burst tokens on waking would deliver a fraction of any high rate. At 5,000/s with a
// Burst of 1, a timer that is 1 ms late gives a Late of 1 ms, and so five more tokens.
//
// On an exact clock, such as synctest's, no timer is late: Late stays 0, or within
// the tick that the pacer chose to sleep. A Clock is not safe for concurrent use,
// but its Origin is.
type Clock struct {
	Origin
	last    Moment
	due     time.Duration // of the token that a caller waits for
	wake    time.Duration // when the pacer meant to wake for it
	maxLate time.Duration // what last.Late may grow to, as time passes
	seen    time.Duration // when a caller last showed up
	grace   time.Duration
}

// NewClock returns a Clock whose callers have HandOff to come back.
func NewClock(o Origin) Clock {
	return Clock{Origin: o, last: Moment{Now: o.at}, due: arith.Never, wake: arith.Never, grace: HandOff}
}

// SetRate gives callers the Grace of r.
func (c *Clock) SetRate(r arith.Rate) { c.grace = Grace(r) }

// Grace returns how long callers have to come back.
func (c *Clock) Grace() time.Duration { return c.grace }

// Read returns the time, and the lateness whose tokens callers may still take.
// That lateness fades, and ends once no caller has shown up within the grace.
func (c *Clock) Read() Moment {
	c.seen = c.Peek().Now
	return c.last
}

// Peek is a reading that no caller asked for, and so keeps no lateness alive.
func (c *Clock) Peek() Moment {
	now := c.Now()
	elapsed := now - c.last.Now
	c.maxLate = max(c.maxLate-elapsed/fade, 0)
	if now-c.grace >= c.seen { // the callers have gone
		c.maxLate = 0
	}
	late := min(c.last.Late+elapsed, c.maxLate)
	if overdue := min(now-c.due, MaxLate); overdue > 0 { // a caller is still waiting for a token that is due
		late, c.seen = max(late, overdue), now
		if now > c.wake {
			overdue = min(overdue+c.grace, MaxLate) // catching up takes time too
		}
		c.maxLate = max(c.maxLate, overdue)
	}
	c.last = Moment{now, late}
	return c.last
}

// Saw records that a caller showed up at the given time.
func (c *Clock) Saw(at time.Duration) { c.seen = at }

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

// ExpectAfterSleep is Expect for a pacer that chooses to sleep past due, until wake.
func (c *Clock) ExpectAfterSleep(due, wake time.Duration) { c.due, c.wake = due, wake }

// Restart forgets the lateness so far, which a new rate or the end of a pause
// must not turn into tokens.
func (c *Clock) Restart() {
	c.last.Late, c.maxLate, c.due, c.wake = 0, 0, arith.Never, arith.Never
}
