package sluice

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/retry"
)

// Limiter is anything that paces a caller: a tokenchan.Bucket, a meter.Meter,
// a tier of a priority.Gate, a quota.Quota, a [KeyLimiter], or a *rate.Limiter
// from x/time.
type Limiter interface {
	// Wait blocks until the caller may go on, or returns why it may not.
	Wait(ctx context.Context) error
}

// RetryAfter returns the error with which a handler pauses its limit for d and
// has its item tried again, ahead of the queue. The error wraps cause, which
// may be nil, and may itself be wrapped.
func RetryAfter(d time.Duration, cause error) error {
	return &retry.Error{After: max(d, 0), Cause: cause}
}

// Backoff returns the error with which a handler has its item tried again later,
// while other items go on. The wait is first, doubled with each try up to four
// fifths of MaxPause, plus up to a quarter at random. The error wraps cause, and may
// itself be wrapped. For a nil cause, Backoff returns nil.
func Backoff(first time.Duration, cause error) error {
	if cause == nil {
		return nil
	}
	return &retry.Error{After: max(first, 0), Cause: cause, Backoff: true}
}

// Attempt returns which try of its item a handler is on, from 1. For a context
// that did not come from a handler it returns 0.
func Attempt(ctx context.Context) int {
	n, _ := ctx.Value(retry.AttemptKey{}).(int)
	return n
}
