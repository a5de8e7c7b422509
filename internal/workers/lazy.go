package workers

import (
	"context"
	"sync"
)

// A lazyContext is context.WithCancelCause of the embedded Context. Linking the two takes
// a third of the time of a short Do, so it waits until somebody could tell the difference.
type lazyContext struct {
	context.Context

	mu       sync.Mutex
	linked   context.Context // nil until link
	unlink   context.CancelCauseFunc
	canceled bool
	cause    error
}

// cancel is the context's CancelCauseFunc.
func (c *lazyContext) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.linked != nil {
		c.unlink(cause)
	} else if !c.canceled {
		c.canceled, c.cause = true, cause
	}
}

// current returns the context that c stands for. Unless link is set, that is the parent
// for as long as it makes no difference.
func (c *lazyContext) current(link bool) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.linked == nil {
		if !link && !c.canceled {
			return c.Context
		}
		if c.linked, c.unlink = context.WithCancelCause(c.Context); c.canceled {
			c.unlink(c.cause)
		}
	}
	return c.linked
}

// Done implements context.Context.
func (c *lazyContext) Done() <-chan struct{} { return c.current(true).Done() }

// Err implements context.Context.
func (c *lazyContext) Err() error { return c.current(false).Err() }

// Value implements context.Context. context.Cause goes through it too.
func (c *lazyContext) Value(key any) any { return c.current(false).Value(key) }
