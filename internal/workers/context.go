package workers

import (
	"context"

	"github.com/sluice/sluice/internal/retry"
)

// A worker allocates its handlers' contexts in batches that double from firstBatch to lastBatch,
// so that a busy worker seldom allocates, and one that runs a single item wastes little.
const firstBatch, lastBatch = 4, 256

// engineKey is the context key under which an Engine finds its own handlers. It has a
// size, so that each Engine's has an address of its own.
type engineKey struct{ _ byte }

// A scope is what the contexts of one worker's items share.
type scope struct {
	context.Context
	key     *engineKey
	current *itemContext // of the handler that is running, if any
	spare   []itemContext
	batch   int // the length that spare last had when new
}

// An itemContext is the context of one call of a handler. Only its address tells it
// from the worker's others, so that one which has outlived its handler no longer
// counts as fan-out.
type itemContext struct{ *scope }

// open makes the context of the next handler.
func (s *scope) open() {
	if len(s.spare) == 0 {
		s.batch = min(max(2*s.batch, firstBatch), lastBatch)
		s.spare = make([]itemContext, s.batch)
		for i := range s.spare {
			s.spare[i].scope = s
		}
	}
	s.current, s.spare = &s.spare[0], s.spare[1:]
}

// Value implements context.Context.
func (c *itemContext) Value(key any) any {
	switch key {
	case c.key:
		return c
	case retry.AttemptKey{}:
		return 1
	}
	return c.Context.Value(key)
}

// handlerOf returns the context of one of e's handlers that ctx derives from, or nil.
func (e *Engine[T]) handlerOf(ctx context.Context) *itemContext {
	c, _ := ctx.Value(&e.key).(*itemContext)
	return c
}

// isRunning reports whether c's handler has yet to return. The lock must be held.
func (c *itemContext) isRunning() bool { return c != nil && c.current == c }

// A doContext is the context of a handler whose item came from Do. The caller's values
// hide those of the Engine's own context.
type doContext struct {
	context.Context // for the deadline and cancellation
	caller          context.Context
	item            *itemContext
}

// Value implements context.Context.
func (c *doContext) Value(key any) any {
	if key != c.item.key && key != (retry.AttemptKey{}) {
		if v := c.caller.Value(key); v != nil {
			return v
		}
	}
	return c.item.Value(key)
}

// handlerContext returns the context for w's item. It runs without the lock.
func (w *worker[T]) handlerContext() context.Context {
	var ctx context.Context = w.current
	if c := w.job.caller(); c != nil {
		if c.canEnd {
			ctx = &c.ctx
		}
		ctx = &doContext{ctx, &c.ctx, w.current}
	}
	if w.job.wasTried() {
		ctx = context.WithValue(ctx, retry.AttemptKey{}, w.job.tries+1)
	}
	if w.grant != nil {
		ctx = w.grant.Context(ctx)
	}
	return ctx
}
