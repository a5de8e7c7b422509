package keeper

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/retry"
)

// Context returns ctx with the Grant in it, for the call. Call it at most once.
func (g *Grant) Context(ctx context.Context) context.Context {
	g.parent = ctx
	return (*callContext)(g)
}

// From returns the Grant of the innermost call that ctx belongs to, or nil.
func From(ctx context.Context) *Grant {
	g, _ := ctx.Value(grantKey{}).(*Grant)
	return g
}

type grantKey struct{}

// callContext is a Grant as its call's context, which saves an allocation.
type callContext Grant

func (c *callContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *callContext) Done() <-chan struct{}       { return c.parent.Done() }
func (c *callContext) Err() error                  { return c.parent.Err() }

func (c *callContext) Value(key any) any {
	switch key.(type) {
	case grantKey:
		return (*Grant)(c)
	case retry.AttemptKey:
		if c.attempt > 0 {
			return int(c.attempt)
		}
	}
	return c.parent.Value(key)
}

// String keeps fmt, and the contexts made from this one, from reading the Grant.
func (c *callContext) String() string { return "sluice call context" }
