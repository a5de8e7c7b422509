package line

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/pace"
)

// Tier orders the waiters. Nobody starts while one of an earlier Tier waits.
type Tier int

// The tiers. Between processes, Again and First are one.
const (
	Again Tier = iota - 1 // a call that is tried again
	First
	Lower
)

// Ticket is one caller's wait.
type Ticket struct {
	Cost []int64 // for each limit; the Line never changes the elements
	// More is what a caller on a lone limit wants besides Cost, which is then that
	// limit's whole quota. It is taken in pieces, and nobody overtakes meanwhile.
	More     int64
	Tier     Tier
	Headroom float64
	Deadline time.Time // if it falls within a pause, Wait returns DeadlineExceeded at once
	Latest   time.Time // if the first in line cannot start by then, it gets ErrTooLate
	Caller   Caller    // optional

	// Wait sets the rest.
	Waited   time.Duration
	Held     bool     // it waited for more than a round trip
	Obstacle Obstacle // what it was waiting for when its context ended
	Receipt  booking.Receipt
	Count    booking.Count // how the first limit stands in the Store

	ctx     context.Context
	trip    chan error // the end of the last Take that was given ctx
	arrived time.Duration
	holds   uint64          // the Line's, on arrival
	limits  []booking.Limit // that it was charged to,
	taken   []int64         // and how much
}

func (t *Ticket) expiresWithin(d time.Duration) bool {
	return !t.Deadline.IsZero() && time.Until(t.Deadline) < d
}

// Caller is the owner's side of a Ticket. It is called with the mutex held.
type Caller interface {
	// Start hears that the ticket has been charged.
	Start(m pace.Moment)
	// Reprice sets the ticket's Cost under new limits, or says why it has none.
	Reprice() error
}

// Obstacle is what holds up a line. If it is zero, that is the Store's answer.
type Obstacle struct {
	Pause   time.Duration  // what is left of it
	Stopped bool           // a rate of 0
	Gate    string         // the Gate's reason
	Limit   *booking.Limit // that has no room
	Failure error          // the Store's
}

func (o *Obstacle) holds() bool { return o.Pause > 0 || o.Stopped || o.Gate != "" || o.Limit != nil }
