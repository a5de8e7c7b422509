package workers

import (
	"context"

	"github.com/sluice/sluice/internal/retry"
)

// A handlerContext is the context of one call of a handler. It lets the Engine tell a running
// handler that submits more work from any other caller.
type handlerContext struct {
	context.Context
	engine  *Engine
	attempt int32
	running bool // guarded by the Engine's lock
}

// Value implements context.Context. An Engine is the key to its own handlerContext.
func (c *handlerContext) Value(key any) any {
	switch key {
	case c.engine:
		return c
	case retry.AttemptKey{}:
		return int(c.attempt)
	}
	return c.Context.Value(key)
}

// String keeps fmt, and the contexts made from this one, from reading the Engine.
func (*handlerContext) String() string { return "sluice handler context" }

// handlerOf returns the context of one of e's handlers that ctx derives from, or nil.
func (e *Engine) handlerOf(ctx context.Context) *handlerContext {
	c, _ := ctx.Value(e).(*handlerContext)
	return c
}

func (c *handlerContext) isRunning() bool { return c != nil && c.running }

// A doContext has the values of a caller of Do, and beneath them those of the Engine.
type doContext struct {
	context.Context // for the deadline and cancellation
	caller, engine  context.Context
}

// Value implements context.Context.
func (c *doContext) Value(key any) any {
	v := c.caller.Value(key)
	if v == nil {
		v = c.engine.Value(key)
	}
	return v
}

// contextFor returns the context for c's handler. It runs without the lock.
func (e *Engine) contextFor(c *call) context.Context {
	c.handler = &handlerContext{Context: e.ctx, engine: e, running: true}
	for _, j := range c.jobs {
		c.handler.attempt = max(c.handler.attempt, j.tries)
	}
	caller := c.jobs[0].caller
	if caller != nil && e.cfg.Batch == nil {
		ends := e.ctx
		if caller.cancel != nil {
			ends = caller.ctx
		}
		c.handler.Context = &doContext{ends, caller.ctx, e.ctx}
	}
	if c.grant != nil {
		return c.grant.Context(c.handler)
	}
	return c.handler
}
