package priority

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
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
	// Key names an item's tenant. Within a tier, tenants then take turns, and room in
	// a full Queue goes first to the one with the fewest waiting. nil: one FIFO.
	Key func(T) string `json:"-"`
	// Limiter is a limit on top of the tiers', as in pool.Config. With it, Total and
	// Max may be unset. The caller closes it, after the Dispatcher.
	Limiter sluice.Limiter `json:",omitempty"`
	// Headroom is the part of each limit of a quota.Quota that the lower tiers leave to
	// the first, so that urgent work finds room at once in every process. It is below
	// 1; 0 means a tenth, and a negative value none.
	Headroom float64
	// OnError hears of each item that has failed for good, as in pool.Config. The
	// ItemError's Key is the tier.
	OnError func(*sluice.ItemError) error `json:"-"`
	// OnDrop hears of each item that waited past its tier's MaxWait, and is required
	// if any tier has one. It is called for one item at a time, outside any lock. If it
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
	engine *workers.Engine[T]
	order  *tierOrder[T]
	key    func(T) string
	onDrop bool
}

// New returns a running Dispatcher, which the caller must Drain or Close.
// Handlers get a context derived from ctx.
func New[T any](ctx context.Context, cfg Config[T], handle func(context.Context, T) error) (*Dispatcher[T], error) {
	s, err := newScheduler(cfg.Limits, cfg.Limiter != nil)
	if err != nil {
		return nil, err
	}
	d := &Dispatcher[T]{order: newTierOrder[T](s, cfg.Key != nil), key: cfg.Key, onDrop: cfg.OnDrop != nil}
	cost, err := workers.CostOf[T](cfg.Limiter)
	if err := cmp.Or(err, d.checkDrops(cfg.Limits)); err != nil {
		return nil, err
	}
	if !(cfg.Headroom < 1) { // so not NaN either
		return nil, check.Invalid("Headroom", fmt.Sprintf("%v, want below 1", cfg.Headroom))
	}
	d.engine, err = workers.New(ctx, workers.Config[T]{
		Handle:   handle,
		Order:    d.order,
		Timed:    true,
		Workers:  cfg.Workers,
		Retry:    retry.Policy{Attempts: cfg.Attempts, MaxPause: cfg.MaxPause},
		Limiter:  cfg.Limiter,
		Headroom: max(cmp.Or(cfg.Headroom, defaultHeadroom), 0),
		Cost:     cost,
		OnError:  cfg.OnError,
		OnDrop:   cfg.OnDrop,
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Dispatcher[T]) keyOf(item T) string {
	if d.key == nil {
		return ""
	}
	return d.key(item)
}

func (d *Dispatcher[T]) checkDrops(l Limits) error {
	for _, t := range l.Tiers {
		if t.MaxWait > 0 && !d.onDrop {
			return check.Invalid("MaxWait", fmt.Sprintf("without OnDrop, tier %q would lose items unseen", t.Name))
		}
	}
	return nil
}

// Submit accepts an item, blocking while its tier's queue is full. It fails with
// ctx's error, [sluice.ErrClosed] or, for an unknown tier, [sluice.ErrInvalid].
func (d *Dispatcher[T]) Submit(ctx context.Context, tier string, item T) error {
	return d.engine.Submit(ctx, tier, d.keyOf(item), item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (d *Dispatcher[T]) TrySubmit(ctx context.Context, tier string, item T) error {
	return d.engine.Submit(ctx, tier, d.keyOf(item), item, false)
}

// Do submits an item and returns its handler's final error, as pool.Pool.Do does. An
// item that waits past its tier's MaxWait gives [sluice.ErrDropped].
func (d *Dispatcher[T]) Do(ctx context.Context, tier string, item T) error {
	return d.engine.Do(ctx, tier, d.keyOf(item), item)
}

// SetLimits changes the limits, also for items already waiting. The tiers must
// keep their names and order. A Total or Max of 0, such as sluice.PerSecond(0),
// pauses everything or that tier.
func (d *Dispatcher[T]) SetLimits(l Limits) error {
	err := d.checkDrops(l)
	if err != nil {
		return err
	}
	closed := d.engine.Update(func(m pace.Moment) {
		err = d.order.replan(l, m)
		if err != nil {
			return
		}
		d.order.configure()
		for q := range d.order.Queues() {
			d.engine.Changed(q)
		}
	})
	return cmp.Or(closed, err)
}

// SetWorkers changes Workers. Lowering it interrupts no handler.
func (d *Dispatcher[T]) SetWorkers(n int) error { return d.engine.SetWorkers(n) }

// Stats reports on each tier, as pool.Pool.Stats does.
func (d *Dispatcher[T]) Stats() map[string]sluice.Stats {
	stats := make(map[string]sluice.Stats, len(d.order.groups))
	for i := range d.order.groups {
		g := &d.order.groups[i]
		stats[g.Tier] = d.engine.Stats(g)
	}
	return stats
}

// Drain accepts nothing new, except from handlers, and waits until every item is
// done or dropped. It returns the error that stopped the Dispatcher, if any, or
// [sluice.ErrClosed] if Close or Shutdown did. If ctx ends first it returns ctx's error, and
// work goes on.
func (d *Dispatcher[T]) Drain(ctx context.Context) error { return d.engine.Drain(ctx) }

// Shutdown starts nothing more and waits for the running handlers, as
// pool.Pool.Shutdown does. Close then returns the rest.
func (d *Dispatcher[T]) Shutdown(ctx context.Context) error { return d.engine.Shutdown(ctx) }

// Done returns a channel that is closed once the Dispatcher has stopped, for whatever
// reason, and its handlers have returned.
func (d *Dispatcher[T]) Done() <-chan struct{} { return d.engine.Done() }

// Close cancels the handlers and waits for them. It returns each tier's items
// still to do, in the order accepted; later calls return nil.
func (d *Dispatcher[T]) Close() map[string][]T { return d.engine.Close() }
