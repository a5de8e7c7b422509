package pool

import (
	"context"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/workers"
)

// Pool hands items to a handler, on up to Workers goroutines and at up to Rate.
// End it with [Pool.Drain], [Pool.Shutdown] or [Pool.Close]. It is safe for
// concurrent use.
type Pool[T any] struct {
	items *workers.Items[T]
}

// New returns a running Pool. Handlers get a context derived from ctx.
func New[T any](ctx context.Context, cfg Config, handle func(context.Context, T) error) (*Pool[T], error) {
	items, err := start(ctx, cfg, workers.DefaultQueue, workers.Config{}, workers.Funcs[T]{Handle: handle})
	if err != nil {
		return nil, err
	}
	return &Pool[T]{items}, nil
}

// Submit accepts an item, blocking while the queue is full. It fails with ctx's
// error or [sluice.ErrClosed], and the item is then still the caller's.
func (p *Pool[T]) Submit(ctx context.Context, item T) error {
	return p.items.Submit(ctx, 0, "", item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (p *Pool[T]) TrySubmit(ctx context.Context, item T) error {
	return p.items.Submit(ctx, 0, "", item, false)
}

// Do queues an item as Submit does, and returns its handler's final error, which is
// never a RetryAfter or a Backoff. The handler's context has ctx's values, deadline and
// cancellation. If ctx ends while the item is waiting or delayed, the item leaves at
// once and costs nothing; if it is running, Do returns when the handler has.
//
// Do fails early, with [context.DeadlineExceeded], if its deadline falls within a pause. So it
// does when its turn comes, if others are waiting, it has spent a quarter of its time in the
// queue, and it has less left than the slower of the recent calls took.
//
// The item and its error are the caller's alone: they never stop the pool, or reach
// OnError or Close. If the pool ends before the item starts, Do fails with
// [sluice.ErrClosed]. With the context of one of the pool's own running handlers, it
// could deadlock, and is [sluice.ErrInvalid].
func (p *Pool[T]) Do(ctx context.Context, item T) error { return p.items.Do(ctx, 0, "", item) }

// SetWorkers changes Workers. Lowering it interrupts no handler.
func (p *Pool[T]) SetWorkers(n int) error { return p.items.Engine.SetWorkers(n) }

// Stats reports items accepted as Admitted, ErrFull as Refused, and items by outcome
// or state. Dropped counts those that left unfinished: removed, or given up by Do. With
// OnError set, Failed leaves out the handlers that were cancelled as the pool stopped.
// A Pool with no Rate or Limiter reports no Waited.
func (p *Pool[T]) Stats() sluice.Stats { return p.items.Engine.Stats(0) }

// Drain accepts nothing new, except from handlers, and waits until every item is
// done. It returns the error that stopped the pool, if any, or [sluice.ErrClosed]
// if Close or Shutdown did. If ctx ends first it returns ctx's error, and work goes on.
func (p *Pool[T]) Drain(ctx context.Context) error { return p.items.Engine.Drain(ctx) }

// Shutdown starts nothing more, fails blocked callers with [sluice.ErrClosed], and
// waits for the running handlers without cancelling them. Close then returns the rest,
// with what those handlers submitted. Shutdown returns the error that stopped the pool
// or that one of them failed with, if any. If ctx ends first it returns ctx's error,
// and the handlers go on until Close.
func (p *Pool[T]) Shutdown(ctx context.Context) error { return p.items.Engine.Shutdown(ctx) }

// Done returns a channel that is closed once the pool has stopped, for whatever
// reason, and its handlers have returned. Drain then says why.
func (p *Pool[T]) Done() <-chan struct{} { return p.items.Engine.Done() }

// Close cancels the handlers and waits for them. It returns the items still to
// do, in the order accepted; later calls return nil.
func (p *Pool[T]) Close() []T { return p.items.Close()[""] }
