// Package reserve states the one operation of a Store. Take, TakeAll, Peek, Reset, waiting,
// refunds and pauses are all a [Request].
//
// A caller who can start soon is charged now and told when to start, so neither a round trip
// nor a late timer costs it any of the rate. A caller who must wait longer is not charged,
// and asks again: refunds, pauses and new limits could not reach a call that had its time.
//
// limit.Reserve carries a Request out in Go, and package redislimit in Lua.
package reserve

import (
	"context"
	"slices"
	"time"
)

// Store is what the Stores of this module can do beyond sluice.Store. See [Hook].
type Store interface {
	// Reserve carries out req as one atomic step, at most once. It overwrites reply, whose
	// slices it reuses, and keeps neither. After an error, req may have been carried out.
	Reserve(ctx context.Context, req *Request, reply *Reply) error
}

// DeniedError is the error of a Store that has turned its client away, as for a wrong
// password. Waiting will not help.
type DeniedError struct{ Err error }

// Error implements error.
func (e *DeniedError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *DeniedError) Unwrap() error { return e.Err }

// Request applies the Corrections and the Waiter's Pause, and then books Calls in order, each
// on all the Limits or none, until one does not fit. The first fits if it can start within
// MaxWait, and the others within half of MaxWait after the first.
type Request struct {
	Limits      []Limit // two may name the same count, and are then both charged to it
	Corrections []Correction
	Calls       []Call
	MaxWait     time.Duration
	Waiter      Waiter

	Peek       bool // judge the first call, and change nothing
	Reset      bool // forget the counts first
	Refundable bool // a Correction may follow. A Waiter's calls always are
}

// Plain reports whether the request needs nothing but the counts themselves, as a Take does.
func (r *Request) Plain() bool {
	return r.Waiter.ID == 0 && len(r.Corrections) == 0 && !r.Refundable && !r.Reset
}

// AsksForCalls reports whether a Store's Stats count the request, as admitted or refused. A Peek
// does not count, but for the one that a claim with a rate of 0 makes of a Take.
func (r *Request) AsksForCalls() bool {
	if len(r.Calls) == 0 || len(r.Limits)+len(r.Waiter.Scopes) == 0 {
		return false
	}
	return !r.Peek || slices.ContainsFunc(r.Limits, func(l Limit) bool { return l.Rate.N == 0 })
}

// Call is a number of calls with the same cost.
type Call struct {
	// Cost has an entry for each of the Limits. A cost of 0 is not charged, and does not wait.
	// One above the limit's Quota waits until nothing is in use.
	Cost   []int64
	Times  int
	Urgent bool // it may use what the Limits say to Keep
}

// Correction changes what a call was charged on one limit.
//
// Above 0, N is a debt, which is charged now whether it fits or not. Below 0 it is a refund,
// which never mints quota: it gives back only what has not come back by itself. The refunds of
// a call must not add up to more than its cost.
type Correction struct {
	Limit int           // an index into the Limits
	Start time.Duration // of the call, as its Reply gave it
	N     int64
	Shift time.Duration // the Margin that the call was charged with, less that of this request
}

// Waiter is a caller who stands in line, and obeys pauses. The zero Waiter does neither.
//
// Without a line, a large call would wait for ever among small ones. So each count holds room
// for one refused waiter: the one with the lowest Tier, and then the lowest Ticket. Others pass
// it only if there is room for both at once. This is the starvation mode of sync.Mutex.
//
// A Waiter's request ends any hold of its own, and begins a new one if it books nothing.
type Waiter struct {
	// ID is random, and not 0. The lower wins between equal Tickets, which one Redis script gives
	// to many. Otherwise two waiters could each hold a count that the other needs, for ever.
	ID     uint32
	Tier   int           // above 0
	Ticket time.Duration // the Now of its first refusal, or 0 if it has had none
	Lease  time.Duration // how long to hold room for it, if it does not come back

	// Scopes are the pauses that it obeys: its own, its parent's, and so on.
	Scopes []Scope
	Pause  time.Duration // pauses Scopes[0] for this long, unless its pause is longer
}

// Scope names a pause. Name is "" but for the children of a Quota.
type Scope struct{ Key, Name string }

// Reply is the answer to a Request. Now and Starts are on the Store's clock, and count from
// the Unix epoch.
type Reply struct {
	Now    time.Duration
	Starts []time.Duration // of the first so many calls; a Call has one for each of its Times
	Counts []Count         // for each of the Limits
	Paused time.Duration   // what is left of the longest pause
	Behind bool            // the first call does not fit beside the room that is held for another
}

// Count is how one limit stands after a Request.
type Count struct {
	Remaining int64
	Wait      time.Duration // until it had room for the first call, and for any waiter ahead
	Reset     time.Duration // until nothing is in use
	// Skew is to be added to a start in a Correction on this limit. It is 0 unless the Limits have
	// several Keys: a Cluster then charges each count in its own script, on its own clock.
	Skew time.Duration
}

// Tightest returns the index of the limit with the longest Wait, or -1 if all had room.
func (r *Reply) Tightest() int {
	tightest, longest := -1, time.Duration(0)
	for i, c := range r.Counts {
		if c.Wait > longest {
			tightest, longest = i, c.Wait
		}
	}
	return tightest
}
