package crew

import (
	"fmt"
	"runtime/debug"

	"github.com/sluice/sluice"
)

// PanicError is a panic, or a call of runtime.Goexit, in user code.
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

// Unwrap returns the value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// Catch runs f and then after: with nil if f returned, and otherwise with a
// *PanicError. After a Goexit the goroutine still ends, so call Catch last.
func Catch(f func(), after func(panicked error)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
		} else {
			after(&PanicError{recover(), debug.Stack()})
		}
	}()
	f()
	returned = true
}

// stoppedError is ErrClosed with the reason.
type stoppedError struct{ cause error }

func (e *stoppedError) Error() string   { return fmt.Sprintf("%v: %v", sluice.ErrClosed, e.cause) }
func (e *stoppedError) Unwrap() []error { return []error{sluice.ErrClosed, e.cause} }

// gaveUpError wraps the cause of a RetryAfter but not the request itself, which
// an enclosing pool would otherwise obey.
type gaveUpError struct {
	why   string
	cause error
}

func (e *gaveUpError) Error() string { return "sluice: gave up " + e.why }
func (e *gaveUpError) Unwrap() error { return e.cause }
