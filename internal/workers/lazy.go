package workers

import (
	"context"
	"sync"
)

// A lazyContext behaves as context.WithCancelCause of the embedded parent. Making the real
// child takes a third of the time of a short Do, so that waits until somebody calls Done, or
// looks at the context after cancel. Until then the parent gives the same answers.
type lazyContext struct {
	context.Context

	mu          sync.Mutex
	child       context.Context // nil until it is needed
	cancelChild context.CancelCauseFunc
	cancelled   bool // while there was no child, and before the parent ended
	cause       error
}

// cancel is the context's CancelCauseFunc.
func (c *lazyContext) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.child != nil {
		c.cancelChild(cause)
	} else if !c.cancelled && c.Context.Err() == nil {
		c.cancelled, c.cause = true, cause
	}
}

// current returns the context that answers for c. The lock must be held.
func (c *lazyContext) current(needChild bool) context.Context {
	switch {
	case c.child != nil:
	case c.cancelled: // the parent may have ended since, but the first cause stands
		c.child, c.cancelChild = context.WithCancelCause(context.WithoutCancel(c.Context))
		c.cancelChild(c.cause)
	case needChild:
		c.child, c.cancelChild = context.WithCancelCause(c.Context)
	default:
		return c.Context
	}
	return c.child
}

// Done implements context.Context.
func (c *lazyContext) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current(true).Done()
}

// Err implements context.Context.
func (c *lazyContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current(false).Err()
}

// Value implements context.Context. context.Cause goes through it too.
func (c *lazyContext) Value(key any) any {
	c.mu.Lock()
	ctx := c.current(false)
	c.mu.Unlock()
	return ctx.Value(key)
}
