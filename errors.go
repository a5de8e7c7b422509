package sluice

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/retry"
)

// The errors of every Sluice package. Match them with [errors.Is].
var (
	// ErrInvalid marks a bad setting or argument. The message names it.
	ErrInvalid = check.ErrInvalid
	// ErrClosed marks a call on something that has stopped or is draining.
	ErrClosed = check.ErrClosed
	// ErrFull means that there is no room now; a later call may succeed.
	ErrFull = errors.New("sluice: full")
	// ErrTooLarge marks a cost that its limit can never admit.
	ErrTooLarge = check.ErrTooLarge
	// ErrDropped marks work that was shed because it waited too long.
	ErrDropped = errors.New("sluice: dropped")
)

// ItemError is the failure of one item of a pool or a Dispatcher.
type ItemError struct {
	Key      string // the item's key or tier; "" in a plain pool
	Item     any    // as it was submitted
	Attempts int    // how many times the handler was called for it
	Err      error
}

// Error names the key, if any, and the cause. It leaves out the item, which may be
// large or secret.
func (e *ItemError) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("item failed: %v", e.Err)
	}
	return fmt.Sprintf("item of %q failed: %v", e.Key, e.Err)
}

// Unwrap returns Err.
func (e *ItemError) Unwrap() error { return e.Err }

// PanicError is a panic, or a call of runtime.Goexit, in a handler or callback.
type PanicError struct {
	Value any    // given to panic; nil for Goexit
	Stack []byte // of the goroutine, at that point
}

// Error gives the value and the stack.
func (e *PanicError) Error() string {
	if e.Value == nil {
		return fmt.Sprintf("sluice: runtime.Goexit was called\n\n%s", e.Stack)
	}
	return fmt.Sprintf("sluice: panic: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns the value if it is an error, or the cause of a RetryAfter or Backoff: a
// panic asks for no other try.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return retry.Cause(err)
}

func invalid(field, why string) error { return check.Invalid(field, why) }
