// Package retry holds the types behind sluice.RetryAfter, sluice.Backoff and
// sluice.Attempt, and the one rule for when to try again.
package retry

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// Error asks for another try.
type Error struct {
	After   time.Duration
	Cause   error
	Backoff bool // only this call waits; otherwise it was refused, and the limit pauses
}

// Error names the wait and its cause.
func (e *Error) Error() string {
	switch {
	case e.Backoff:
		return e.Cause.Error()
	case e.Cause == nil:
		return fmt.Sprintf("retry after %v", e.After)
	}
	return fmt.Sprintf("retry after %v: %v", e.After, e.Cause)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// AttemptKey is the context key of a handler's attempt number, an int.
type AttemptKey struct{}

// Policy bounds the tries of one call. A field that is 0 has its default.
type Policy struct {
	Attempts int
	MaxPause time.Duration
}

// Wait returns how long to wait before the next try of a call that has used so many
// of its Attempts, and has just failed with err, which wraps again. If there is to be
// no next try, it returns the call's final error.
func (p Policy) Wait(err error, again *Error, used int) (wait time.Duration, final error) {
	maxPause := p.Longest()
	switch {
	case used >= cmp.Or(p.Attempts, 5):
		return 0, Final(fmt.Sprintf("after %d attempts", used), err)
	case again.Backoff:
		wait = again.After
		for ; used > 1 && wait > 0 && wait < maxPause; used-- {
			wait = arith.Add(wait, wait)
		}
		return min(arith.Add(wait, rand.N(wait/4+1)), maxPause), nil
	case again.After > maxPause:
		return 0, Final(fmt.Sprintf("on a pause over MaxPause (%v)", maxPause), err)
	}
	return again.After, nil
}

// Longest returns MaxPause, or its default.
func (p Policy) Longest() time.Duration { return cmp.Or(p.MaxPause, time.Hour) }

// Final returns err, which asks for another try, as the error of a call that gets
// none. It matches all that err and any further reasons do, except the request, which
// an enclosing pool would obey. It calls no method of err, so it may run under a lock.
func Final(why string, err error, reasons ...error) error { return &gaveUpError{why, err, reasons} }

type gaveUpError struct {
	why     string
	last    error
	reasons []error
}

func (e *gaveUpError) Error() string { return fmt.Sprintf("sluice: gave up %s: %v", e.why, e.last) }

func (e *gaveUpError) all() error { return errors.Join(e.last, errors.Join(e.reasons...)) }

func (e *gaveUpError) Is(target error) bool { return errors.Is(e.all(), target) }

func (e *gaveUpError) As(target any) bool {
	_, isRequest := target.(**Error)
	return !isRequest && errors.As(e.all(), target)
}

func (e *gaveUpError) Unwrap() error { return Cause(e.last) }

// Cause returns err, or if it asks for another try, the cause beneath every such request.
func Cause(err error) error {
	for {
		again, ok := errors.AsType[*Error](err)
		if !ok {
			return err
		}
		err = again.Cause
	}
}
