package sluice

import "time"

// Stats is a snapshot of a limiter, queue or pool. Every part reports this one
// shape and says what it counts; a field that does not apply is zero. All but
// Waiting, Running and Rate only grow.
type Stats struct {
	Admitted  uint64 // tokens or requests granted, or items accepted
	Refused   uint64 // calls turned away for want of tokens or room
	Dropped   uint64 // accepted, then shed
	Completed uint64 // items delivered
	Failed    uint64 // items or calls that ended in an error
	Retried   uint64 // tries after the first

	Waiting int // callers blocked, or items queued, now
	Running int // handlers running now

	// Waited sums, over callers or items, the time from arrival until each first
	// started or gave up. Over many waiters it can pass a Duration's 292 years, and
	// then starts again from 0.
	Waited time.Duration

	// Rate is the calls a second that an adaptive Pool or Quota now allows.
	Rate float64
}
