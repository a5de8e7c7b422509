package priority

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/internal/workers"
)

const defaultHeadroom = 0.1

// Config describes a [Dispatcher].
type Config[T any] struct {
	Limits
	// Workers is the most handlers that run at once, and is required. Attempts is
	// the most tries of an item that returns RetryAfter or Backoff; 0 means 5.
	Workers, Attempts int
	// MaxPause is the longest RetryAfter that is obeyed, and the longest Backoff. 0
	// means an hour.
	MaxPause time.Duration
	// Key names an item's tenant. Within a tier, tenants then take turns, at starts and
	// at room in a full Queue. nil: one FIFO.
	Key func(T) string `json:"-"`
	// Limiter is a limit on top of the tiers', as in pool.Config. With it, Total and
	// Max may be unset. The caller closes it, after the Dispatcher.
	Limiter sluice.Limiter `json:",omitempty"`
	// Headroom is the part of each limit of a quota.Quota that the lower tiers leave to
	// the first, so that urgent work finds room at once in every process. It is below
	// 1; 0 means a tenth, and a negative value none. A tier that is short of its Min may use
	// it, and so may an item that has been next for as long as the limit takes to come back.
	Headroom float64
	// OnError hears of each item that has failed for good, as in pool.Config. The
	// ItemError's Key is the tier.
	OnError func(*sluice.ItemError) error `json:"-"`
	// OnDrop hears of each item that waited past its tier's MaxWait, and is required
	// if any tier has one. It takes turns with OnError, one item at a time, outside any lock. If it
	// falls a Queue's worth behind, further drops keep their room until it has heard of
	// them, so to offer an item to the same tier again it should use TrySubmit. Drain,
	// Shutdown and Close wait for it, so it must not call them.
	OnDrop func(tier string, item T, why error) `json:"-"`
}

// Dispatcher is a worker pool with a queue for each tier. Errors, retries, fan-out
// and ending work as in package pool, and a RetryAfter pauses every tier.
//
// Each item accepted by Submit is handled, reported to OnError or OnDrop, or returned
// by [Dispatcher.Close]. A Dispatcher is safe for concurrent use.
type Dispatcher[T any] struct {
	items *workers.Items[T]
	tiers *tiers
	key   func(T) string
}

// New returns a running Dispatcher, which the caller must Drain or Close.
// Handlers get a context derived from ctx.
func New[T any](ctx context.Context, cfg Config[T], handle func(context.Context, T) error) (*Dispatcher[T], error) {
	t, err := newTiers(cfg.Limits, cfg.Limiter != nil, cfg.OnDrop != nil)
	if err != nil {
		return nil, err
	}
	cost, err := workers.CostOf[T](cfg.Limiter)
	if err := cmp.Or(err, checkHeadroom(cfg.Headroom)); err != nil {
		return nil, err
	}
	base := workers.Config{
		Tiers:     t.queues(),
		Scheduler: t.scheduler,
		Workers:   cfg.Workers,
		Retry:     retry.Policy{Attempts: cfg.Attempts, MaxPause: cfg.MaxPause},
		Limiter:   cfg.Limiter,
		Headroom:  max(cmp.Or(cfg.Headroom, defaultHeadroom), 0),
		OnError:   cfg.OnError,
	}
	if cfg.Key != nil {
		base.PerKey = new(workers.KeyLimits)
	}
	items, err := workers.New(ctx, base, workers.Funcs[T]{Handle: handle, Cost: cost, OnDrop: cfg.OnDrop})
	if err != nil {
		return nil, err
	}
	return &Dispatcher[T]{items, t, cfg.Key}, nil
}

func checkHeadroom(h float64) error {
	if !(h < 1) { // so not NaN either
		return check.Invalid("Headroom", fmt.Sprintf("%v, want below 1", h))
	}
	return nil
}

func (d *Dispatcher[T]) keyOf(item T) string {
	if d.key == nil {
		return ""
	}
	return d.key(item)
}

// Submit accepts an item, blocking while its tier's queue is full. It fails with
// ctx's error, [sluice.ErrClosed] or, for an unknown tier, [sluice.ErrInvalid].
func (d *Dispatcher[T]) Submit(ctx context.Context, tier string, item T) error {
	return d.submit(ctx, tier, item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (d *Dispatcher[T]) TrySubmit(ctx context.Context, tier string, item T) error {
	return d.submit(ctx, tier, item, false)
}

func (d *Dispatcher[T]) submit(ctx context.Context, tier string, item T, block bool) error {
	rank, err := d.tiers.scheduler.find(tier)
	if err != nil {
		return err
	}
	return d.items.Submit(ctx, rank, d.keyOf(item), item, block)
}

// Do submits an item and returns its handler's final error, as pool.Pool.Do does. An
// item that waits past its tier's MaxWait gives [sluice.ErrDropped].
func (d *Dispatcher[T]) Do(ctx context.Context, tier string, item T) error {
	rank, err := d.tiers.scheduler.find(tier)
	if err != nil {
		return err
	}
	return d.items.Do(ctx, rank, d.keyOf(item), item)
}

// SetLimits changes the limits, also for items already waiting. The tiers must
// keep their names and order. A Total or Max of 0, such as sluice.PerSecond(0),
// pauses everything or that tier.
func (d *Dispatcher[T]) SetLimits(l Limits) error { return d.tiers.setLimits(d.items.Engine, l) }

// SetWorkers changes Workers. Lowering it interrupts no handler.
func (d *Dispatcher[T]) SetWorkers(n int) error { return d.items.Engine.SetWorkers(n) }

// Stats reports on each tier, as pool.Pool.Stats does.
func (d *Dispatcher[T]) Stats() map[string]sluice.Stats { return d.tiers.stats(d.items.Engine) }

// Drain accepts nothing new, except from handlers, and waits until every item is
// done or dropped. It returns the error that stopped the Dispatcher, if any, or
// [sluice.ErrClosed] if Close or Shutdown did. If ctx ends first it returns ctx's error, and
// work goes on.
func (d *Dispatcher[T]) Drain(ctx context.Context) error { return d.items.Engine.Drain(ctx) }

// Shutdown starts nothing more and waits for the running handlers, as
// pool.Pool.Shutdown does. Close then returns the rest.
func (d *Dispatcher[T]) Shutdown(ctx context.Context) error { return d.items.Engine.Shutdown(ctx) }

// Done returns a channel that is closed once the Dispatcher has stopped, for whatever
// reason, and its handlers have returned.
func (d *Dispatcher[T]) Done() <-chan struct{} { return d.items.Engine.Done() }

// Close cancels the handlers and waits for them. It returns each tier's items
// still to do, in the order accepted; later calls return nil.
func (d *Dispatcher[T]) Close() map[string][]T { return d.items.Close() }
