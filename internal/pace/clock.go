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
	// fade says how slowly lateness shrinks while callers keep coming: 1 ms of it is gone after 16 ms.
	// Callers who can go a few percent faster than the rate have taken the late tokens by then.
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

// A Clock reads the time for one pacer, and says how late that pacer is.
//
// Go's timers fire about a millisecond late. A bucket that held only Burst tokens when its timer
// fired would therefore deliver about 1,000 × Burst a second, whatever its rate. So a bucket may
// overfill by what it earned while its pacer was late. But a bucket that nobody is waiting for must
// hold exactly Burst, so the Clock has to tell a late pacer from callers who are away.
//
// At 2,000/s with a Burst of 1, a token is earned every 0.5 ms:
//
//	ms       0        0.5      1.0      1.5  1.6                   2.6
//	         |--------|--------|--------|----|---------------------|
//	earned            1st      2nd      3rd
//	caller   takes a token,                  gets the 1st, and     if it has not come
//	         and waits again                 finds two more        back, it has gone
//	pacer    Expect(0.5)                     its timer fires
//	Late     0                               1.1 ms                0
//
// The rules are these:
//
//   - Late is the time past the one given to Expect, up to MaxLate.
//   - The callers need time to take the late tokens. So Late goes on growing meanwhile, by up to
//     their Grace, and then shrinks slowly: see fade.
//   - Late drops to 0 once no caller has shown up for the Grace.
//
// On an exact clock, such as synctest's, no timer is late: Late stays 0, or within the tick that the
// pacer chose to sleep. A Clock is not safe for concurrent use, but its Origin is.
type Clock struct {
	Origin
	last    Moment
	due     time.Duration // when the token that a caller waits for comes due; Never if nobody waits
	wake    time.Duration // when the pacer meant to wake for it
	maxLate time.Duration // what last.Late may grow to, as time passes
	seen    time.Duration // when a caller last showed up
	grace   time.Duration // how long after that the callers count as gone
}

// NewClock returns a Clock whose callers have HandOff to come back.
func NewClock(o Origin) Clock {
	return Clock{Origin: o, last: Moment{Now: o.at}, due: arith.Never, wake: arith.Never, grace: HandOff}
}

// SetRate gives callers the Grace of r.
func (c *Clock) SetRate(r arith.Rate) { c.grace = Grace(r) }

// Grace returns how long callers have to come back.
func (c *Clock) Grace() time.Duration { return c.grace }

// Read returns the time and the lateness, and records that a caller has shown up.
func (c *Clock) Read() Moment {
	c.seen = c.Peek().Now
	return c.last
}

// Peek is Read with no caller behind it, so it does not keep late tokens from expiring.
func (c *Clock) Peek() Moment {
	now := c.Now()
	elapsed := now - c.last.Now
	c.maxLate = max(c.maxLate-elapsed/fade, 0)
	if now-c.grace >= c.seen { // the callers have gone
		c.maxLate = 0
	}
	late := min(c.last.Late+elapsed, c.maxLate)
	if now > c.due { // a caller is still waiting for a token that is due
		overdue := min(now-c.due, MaxLate)
		late, c.seen = max(late, overdue), now
		if now > c.wake { // the timer was late: allow time to take its tokens, too
			overdue = min(overdue+c.grace, MaxLate)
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
	if due <= c.last.Now { // the pacer has not caught up, so its lateness still counts from the earlier time
		due = min(due, c.due)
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
