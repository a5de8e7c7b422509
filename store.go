package sluice

import (
	"context"
	"time"
)

// Store counts claims by key. meter.Store does so in memory, package filelimit in
// a file, and package redislimit across machines. A Store is safe for concurrent use.
//
// A refusal is a [Decision], not an error, and charges nothing. A claim whose
// cost can never fit fails with [ErrTooLarge]; one with a rate of 0 is refused
// for one period.
//
// The Stores of this module can do more: they keep an order among those who wait on a
// key, in whatever process, and take back what a call did not use. Take and TakeAll
// do not wait, and so do not see that order. A Store of your own needs only the
// two methods, but a quota.Quota, or an httplimit.Rule with Count, needs one of ours
// or a type that embeds one.
type Store interface {
	// Take charges the claim if its limit admits it.
	Take(ctx context.Context, c Claim) (Decision, error)
	// TakeAll charges all the claims or none, and returns a Decision for each,
	// whose Allowed is the overall verdict. Two claims on one count add up.
	TakeAll(ctx context.Context, cs []Claim) ([]Decision, error)
}

// Claim asks for part of a key's quota. The limit travels with the claim, so
// claims with different limits may share one count: a window's count belongs to
// its key, algorithm and period, and a token bucket's to its key.
type Claim struct {
	Key   string
	Limit Limit
	N     int // the cost; 0 means 1
}

// Decision is a Store's answer to a [Claim].
type Decision struct {
	Allowed   bool
	Remaining int // what is left of the quota after this decision
	// RetryAfter is 0 if the claim fits. Otherwise a caller who waits exactly this
	// long is admitted, if nobody else took the quota.
	RetryAfter time.Duration
	ResetAfter time.Duration // until the whole quota is back
}
