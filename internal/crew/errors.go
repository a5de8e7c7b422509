package crew

import (
	"fmt"
	"runtime/debug"

	"github.com/sluice/sluice"
)

// Catch runs f and then after: with nil if f returned, and otherwise with a
// *PanicError. After a Goexit the goroutine still ends, so call Catch last.
func Catch(f func(), after func(panicked error)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
		} else {
			after(&sluice.PanicError{Value: recover(), Stack: debug.Stack()})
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
