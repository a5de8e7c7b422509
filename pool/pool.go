package pool

import (
	"context"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/workers"
)

// PanicError is the error of a handler that panicked or called runtime.Goexit.
type PanicError = sluice.PanicError

// Pool hands items to a handler, on up to Workers goroutines and at up to Rate.
// End it with [Pool.Drain], [Pool.Shutdown] or [Pool.Close]. It is safe for
// concurrent use.
type Pool[T any] struct {
	engine *workers.Engine[T]
	group  *workers.Group[T]
}

// New returns a running Pool. Handlers get a context derived from ctx.
func New[T any](ctx context.Context, cfg Config, handle func(context.Context, T) error) (*Pool[T], error) {
	cost, err := workers.CostOf[T](cfg.Limiter)
	if err != nil {
		return nil, err
	}
	return newPool(ctx, cfg, workers.Config[T]{Handle: handle, Cost: cost})
}

func newPool[T any](ctx context.Context, cfg Config, base workers.Config[T]) (*Pool[T], error) {
	group := &workers.Group[T]{Limit: cfg.queue(workers.DefaultQueue)}
	base.Order = workers.NewFIFO(group)
	engine, err := start(ctx, cfg, base)
	if err != nil {
		return nil, err
	}
	return &Pool[T]{engine, group}, nil
}

// Submit accepts an item, blocking while the queue is full. It fails with ctx's
// error or [sluice.ErrClosed], and the item is then still the caller's.
func (p *Pool[T]) Submit(ctx context.Context, item T) error {
	return p.engine.Submit(ctx, "", "", item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (p *Pool[T]) TrySubmit(ctx context.Context, item T) error {
	return p.engine.Submit(ctx, "", "", item, false)
}

// Do queues an item as Submit does, and returns its handler's final error, which is
// never a RetryAfter or a Backoff. The handler's context has ctx's values, deadline and
// cancellation. If ctx ends while the item is waiting or delayed, the item leaves at
// once and costs nothing; if it is running, Do returns when the handler has.
//
// The item and its error are the caller's alone: they never stop the pool, or reach
// OnError or Close. If the pool ends before the item starts, Do fails with
// [sluice.ErrClosed]. With the context of one of the pool's own running handlers, it
// could deadlock, and is [sluice.ErrInvalid].
func (p *Pool[T]) Do(ctx context.Context, item T) error { return p.engine.Do(ctx, "", "", item) }

// SetWorkers changes Workers. Lowering it interrupts no handler.
func (p *Pool[T]) SetWorkers(n int) error { return p.engine.SetWorkers(n) }

// Stats reports items accepted as Admitted, ErrFull as Refused, and items by outcome
// or state. Dropped counts those that left unfinished: removed, or given up by Do. With
// OnError set, Failed leaves out the handlers that were cancelled as the pool stopped.
// A Pool with no Rate or Limiter reads no clock, and so reports no Waited.
func (p *Pool[T]) Stats() sluice.Stats { return p.engine.Stats(p.group) }

// Drain accepts nothing new, except from handlers, and waits until every item is
// done. It returns the error that stopped the pool, if any, or [sluice.ErrClosed]
// if Close or Shutdown did. If ctx ends first it returns ctx's error, and work goes on.
func (p *Pool[T]) Drain(ctx context.Context) error { return p.engine.Drain(ctx) }

// Shutdown starts nothing more, fails blocked callers with [sluice.ErrClosed], and
// waits for the running handlers without cancelling them. Close then returns the rest,
// with what those handlers submitted. Shutdown returns the error that stopped the pool
// or that one of them failed with, if any. If ctx ends first it returns ctx's error,
// and the handlers go on until Close.
func (p *Pool[T]) Shutdown(ctx context.Context) error { return p.engine.Shutdown(ctx) }

// Done returns a channel that is closed once the pool has stopped, for whatever
// reason, and its handlers have returned. Drain then says why.
func (p *Pool[T]) Done() <-chan struct{} { return p.engine.Done() }

// Close cancels the handlers and waits for them. It returns the items still to
// do, in the order accepted; later calls return nil.
func (p *Pool[T]) Close() []T { return p.engine.Close()[""] }
