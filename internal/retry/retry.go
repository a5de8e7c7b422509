// Package retry holds the types behind sluice.RetryAfter and sluice.Attempt, so
// that the worker crew can see them and users need not.
package retry

import (
	"fmt"
	"time"
)

// Error asks for a pause and another try.
type Error struct {
	After time.Duration
	Cause error
}

// Error names the pause and its cause.
func (e *Error) Error() string {
	if e.Cause == nil {
		return fmt.Sprintf("retry after %v", e.After)
	}
	return fmt.Sprintf("retry after %v: %v", e.After, e.Cause)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// AttemptKey is the context key of a handler's attempt number, an int.
type AttemptKey struct{}
