package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/workers"
)

const defaultKeyedQueue = 100_000

// PerKey holds the limits that each key of a [Keyed] has to itself.
type PerKey struct {
	// Rate is how fast one key's items start, at most 10,000,000/s. It is required,
	// unless Workers is set.
	Rate sluice.Rate
	// Burst is how many of them may start together, at most 1<<20. 0 means 1.
	Burst int
	// Workers is the most of them running at once. 0 means no cap.
	Workers int
	// Queue is the most of them waiting. 0 means no cap.
	Queue int
	// Adaptive makes Rate a ceiling, below which each key learns its own limit as
	// Config.Adaptive does. What a key has learned outlives ten idle minutes.
	Adaptive bool
}

// check checks p, given the Rate that it inherits if it sets none. checkRate decides whether a
// rate of 0 is a pause or a mistake.
func (p PerKey) check(checkRate check.RateCheck, inherited sluice.Rate) error {
	if cmp.Or(p.Rate, inherited) == (sluice.Rate{}) {
		if p.Adaptive {
			return check.Invalid("PerKey.Adaptive", "it needs a PerKey.Rate as its ceiling")
		} else if p.Burst != 0 {
			return check.Invalid("PerKey.Burst", "it needs a PerKey.Rate")
		}
	}
	return cmp.Or(
		check.Optional(checkRate, "PerKey.Rate", p.Rate),
		check.Range("PerKey.Burst", p.Burst, 0, check.MaxBurst),
		check.Range("PerKey.Workers", p.Workers, 0, check.MaxCapacity),
		check.Range("PerKey.Queue", p.Queue, 0, check.MaxCapacity),
	)
}

// Keyed is a [Pool] in which each key, such as a host or a tenant, also has its
// own limits. An item starts only when a worker, its key's token and the overall
// token are all there, so a slow or paused key never holds a worker. Keys that
// are ready take turns; within a key, items start in the order accepted.
//
// A key costs no goroutine or timer. Unless it has an override or is adaptive, it is
// forgotten within a second of having no work and a full bucket.
type Keyed[T any] struct {
	engine *workers.Engine[T]
	group  *workers.Group[T]
	keys   *workers.Keys[T]
	each   PerKey
}

// NewKeyed returns a running Keyed. The limits in cfg hold for all keys together.
func NewKeyed[T any](ctx context.Context, cfg Config, each PerKey, handle func(context.Context, T) error) (*Keyed[T], error) {
	if each.Rate == (sluice.Rate{}) && each.Workers == 0 {
		return nil, check.Invalid("PerKey.Rate", "unset, and so is PerKey.Workers; set at least one")
	}
	cost, err := workers.CostOf[T](cfg.Limiter)
	if err := cmp.Or(each.check(check.Rate, sluice.Rate{}), err); err != nil {
		return nil, err
	}
	group := &workers.Group[T]{Limit: cfg.queue(defaultKeyedQueue)}
	keys := workers.NewKeys(group, workers.KeyLimits(each))
	engine, err := start(ctx, cfg, workers.Config[T]{Handle: handle, Order: keys, Timed: true, Cost: cost, PauseKey: true})
	if err != nil {
		return nil, err
	}
	return &Keyed[T]{engine, group, keys, each}, nil
}

// Submit accepts an item, blocking while its key's queue or the whole queue is
// full. It fails as [Pool.Submit] does.
func (k *Keyed[T]) Submit(ctx context.Context, key string, item T) error {
	return k.engine.Submit(ctx, "", key, item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (k *Keyed[T]) TrySubmit(ctx context.Context, key string, item T) error {
	return k.engine.Submit(ctx, "", key, item, false)
}

// Do submits an item and returns its handler's final error, as [Pool.Do] does.
func (k *Keyed[T]) Do(ctx context.Context, key string, item T) error {
	return k.engine.Do(ctx, "", key, item)
}

// Remove takes out the key's waiting and delayed items, and returns them in the order
// accepted. Those that came from Do are not returned: Do fails with [sluice.ErrDropped].
// Running items go on, and the key still takes new ones. A handler or OnError may call
// Remove. Once the pool has stopped it returns nil, and Close has the items.
func (k *Keyed[T]) Remove(key string) []T {
	return k.engine.Remove(func() *workers.Queue[T] { return k.keys.Find(key) })
}

// Override gives one key other limits, such as a site's Crawl-delay, also for
// items already waiting. Zero fields inherit from NewKeyed's, and PerKey{} ends
// the override. A rate of 0, such as sluice.PerSecond(0), pauses the key.
//
// The key keeps the tokens that it has in hand, up to the new Burst; one that is new, or
// forgotten, starts with all of that. To hold the next item back too, call Pause.
func (k *Keyed[T]) Override(key string, limits PerKey) error {
	if err := limits.check(check.RateOrPause, k.each.Rate); err != nil {
		return err
	}
	return k.engine.Update(func(m pace.Moment) {
		k.engine.Changed(k.keys.Override(key, workers.KeyLimits(limits), m))
	})
}

// Pause starts none of the key's items for d. It never shortens an earlier pause.
func (k *Keyed[T]) Pause(key string, d time.Duration) {
	_ = k.engine.Update(func(m pace.Moment) { // a pool that has stopped starts nothing anyway
		q := k.keys.Key(key, m)
		q.Pace.Pause(arith.Add(m.Now, max(d, 0)))
		k.engine.Changed(q)
	})
}

// Rate returns the starts a second that the key is now allowed: what it has learned
// if it is adaptive, and otherwise its Rate, or 0 if it has none.
func (k *Keyed[T]) Rate(key string) (rate float64) {
	k.engine.View(func() { rate = k.keys.Rate(key) })
	return rate
}

// SetWorkers changes the overall Workers. Lowering it interrupts no handler.
func (k *Keyed[T]) SetWorkers(n int) error { return k.engine.SetWorkers(n) }

// Stats reports on all keys together, as [Pool.Stats] does.
func (k *Keyed[T]) Stats() sluice.Stats { return k.engine.Stats(k.group) }

// Drain works as [Pool.Drain] does.
func (k *Keyed[T]) Drain(ctx context.Context) error { return k.engine.Drain(ctx) }

// Shutdown works as [Pool.Shutdown] does.
func (k *Keyed[T]) Shutdown(ctx context.Context) error { return k.engine.Shutdown(ctx) }

// Done works as [Pool.Done] does.
func (k *Keyed[T]) Done() <-chan struct{} { return k.engine.Done() }

// Close cancels the handlers and waits for them. It returns each key's items
// still to do, in the order accepted; later calls return nil.
func (k *Keyed[T]) Close() map[string][]T { return k.engine.Close() }
