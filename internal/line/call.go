package line

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/internal/pace"
)

// Tier orders the waiters. Nobody starts while one of an earlier tier waits.
type Tier uint8

// The tiers.
const (
	Again Tier = iota // a call that is tried again
	First
	Lower
)

// Call is one caller's wait.
type Call struct {
	Cost []int64 // for each limit
	// More is the rest of a cost that is too large for the Line's one bucket. It is taken in
	// further pieces of at most Cost, with nobody in between.
	More int64
	Tier Tier
	// Headroom is the part of each limit that a Lower call leaves unused, until it has waited as
	// long as that limit takes to come back whole. Age is how long it had waited before.
	Headroom float64
	Age      time.Duration
	Deadline time.Time     // if it falls within a pause, Wait fails with a retry.PausedError
	MaxWait  time.Duration // if it is known to be too short, Wait fails with a LateError. 0: no bound
	Caller   Caller        // optional

	// The Line sets the rest.
	Waited   time.Duration
	Held     bool      // it had to wait for more than the Store's answer
	Obstacle *Obstacle // if its context ended

	ctx     context.Context
	arrived time.Duration
	giveUp  time.Duration // the sooner of Deadline and MaxWait
	heldUp  uint64        // the Line's, when it arrived
	take    chan error    // the outcome of the latest Take that was made with its context

	limits *Limits // that it was charged under
	parts  []part
}

// A Caller hears what becomes of its Call, under the mutex.
type Caller interface {
	// Reprice sets the Call's Cost under new limits, or returns why it cannot have one.
	Reprice() error
	// Start hears that the Call has been charged.
	Start(m pace.Moment)
}

// A part is what a call still stands charged on one limit, from one booking.
type part struct {
	limit   int
	receipt receipt
	n       int64
}

// Reuse readies c for another wait, and keeps its memory.
func (c *Call) Reuse() { *c = Call{parts: c.parts[:0]} }

// waitedBy returns how long c has waited by then, with its Age.
func (c *Call) waitedBy(now time.Duration) time.Duration { return c.Age + now - c.arrived }

func (c *Call) tooLate(start time.Duration) bool { return c.MaxWait > 0 && start-c.arrived > c.MaxWait }

// Obstacle is what held up the first in line. The zero fields do not apply.
type Obstacle struct {
	Pause   time.Duration // what is left of it
	Stopped bool
	Failure error  // the Store's
	Owner   string // the Owner's reason
	Limit   int    // the index of a limit, or -1
	Asking  bool   // the Store has yet to answer
}

// LateError is the error of a Call that would have to wait past its MaxWait.
type LateError struct{ Wait time.Duration }

// Error implements error.
func (e *LateError) Error() string {
	return fmt.Sprintf("it could start in %v at the soonest", e.Wait.Round(time.Millisecond))
}

// Correct changes by n what c, which has started, was charged on its i-th limit. It gives back
// no more than is left of the first charge, and returns the change that it made. Call Serve afterwards.
func (l *Line) Correct(c *Call, i int, n int64) (changed int64) {
	if l.closed {
		return n
	}
	if n > 0 {
		l.correct(&c.limits.List[i], receipt{}, n)
		return n
	}
	return -l.refund(c, i, -n)
}

// Return gives back all that c was charged. Call Serve afterwards.
func (l *Line) Return(c *Call) {
	if len(c.parts) == 0 {
		return
	}
	for i, role := range c.limits.Roles {
		if role != InFlight {
			l.Correct(c, i, -math.MaxInt64)
		}
	}
	l.Release(c)
}

// refund gives back up to n of c's charge on its i-th limit, the latest part first, and returns how much.
func (l *Line) refund(c *Call, i int, n int64) (given int64) {
	for k := len(c.parts) - 1; k >= 0; k-- {
		if p := &c.parts[k]; p.limit == i {
			back := min(n-given, p.n)
			l.correct(&c.limits.List[i], p.receipt, -back)
			p.n, given = p.n-back, given+back
		}
	}
	return given
}
