package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/workers"
)

const defaultKeyedQueue = 100_000

// PerKey holds the limits that each key of a [Keyed] has to itself.
type PerKey struct {
	// Rate is how fast one key's items start, at most 10,000,000/s. It is required,
	// unless Workers or Ordered is set.
	Rate sluice.Rate
	// Burst is how many of them may start together, at most 1<<20. 0 means 1.
	Burst int
	// Workers is the most of them running at once. With 0, a key that has some running leaves
	// the last quarter of the pool's workers alone while another key is waiting with none.
	Workers int
	// Queue is the most of them waiting. 0 means no cap.
	Queue int
	// Adaptive makes Rate a ceiling, below which each key learns its own limit as
	// Config.Adaptive does. What a key has learned outlives ten idle minutes.
	Adaptive bool
	// Ordered runs one of a key's items at a time, and one that waits for another try holds
	// back the rest. Workers must then be 0 or 1.
	Ordered bool
}

// check checks p, given the limits that it inherits. checkRate decides whether a
// rate of 0 is a pause or a mistake.
func (p PerKey) check(checkRate check.RateCheck, inherited PerKey) error {
	paced := cmp.Or(p.Rate, inherited.Rate) != sluice.Rate{}
	switch {
	case (p.Ordered || inherited.Ordered) && p.Workers > 1:
		return check.Invalid("PerKey.Workers", "an Ordered key runs one item at a time")
	case !paced && p.Adaptive:
		return check.Invalid("PerKey.Adaptive", "it needs a PerKey.Rate as its ceiling")
	case !paced && p.Burst != 0:
		return check.Invalid("PerKey.Burst", "it needs a PerKey.Rate")
	}
	return cmp.Or(
		check.Optional(checkRate, "PerKey.Rate", p.Rate),
		check.Range("PerKey.Burst", p.Burst, 0, check.MaxBurst),
		check.Range("PerKey.Workers", p.Workers, 0, check.MaxCapacity),
		check.Range("PerKey.Queue", p.Queue, 0, check.MaxCapacity),
	)
}

// checkDefaults checks the limits that are given to NewKeyed.
func (p PerKey) checkDefaults() error {
	if p.Rate == (sluice.Rate{}) && p.Workers == 0 && !p.Ordered {
		return check.Invalid("PerKey.Rate", "unset, and so are PerKey.Workers and PerKey.Ordered; set at least one")
	}
	return p.check(check.Rate, PerKey{})
}

// Keyed is a [Pool] in which each key, such as a host or a tenant, also has its
// own limits. An item starts only when a worker, its key's token and the overall
// token are all there, so a slow or paused key never holds a worker. Keys that
// are ready take turns; within a key, items start in the order accepted.
//
// A key costs no goroutine or timer. Unless it has an override or is adaptive, it is
// forgotten within a second of having no work and a full bucket.
type Keyed[T any] struct {
	items *workers.Items[T]
	each  PerKey
}

// NewKeyed returns a running Keyed. The limits in cfg hold for all keys together.
func NewKeyed[T any](ctx context.Context, cfg Config, each PerKey, handle func(context.Context, T) error) (*Keyed[T], error) {
	if err := each.checkDefaults(); err != nil {
		return nil, err
	}
	base := workers.Config{PerKey: new(workers.KeyLimits(each)), PauseKey: true}
	items, err := start(ctx, cfg, defaultKeyedQueue, base, workers.Funcs[T]{Handle: handle})
	if err != nil {
		return nil, err
	}
	return &Keyed[T]{items, each}, nil
}

// Submit accepts an item, blocking while its key's queue or the whole queue is
// full. It fails as [Pool.Submit] does.
func (k *Keyed[T]) Submit(ctx context.Context, key string, item T) error {
	return k.items.Submit(ctx, 0, key, item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (k *Keyed[T]) TrySubmit(ctx context.Context, key string, item T) error {
	return k.items.Submit(ctx, 0, key, item, false)
}

// Do submits an item and returns its handler's final error, as [Pool.Do] does.
func (k *Keyed[T]) Do(ctx context.Context, key string, item T) error {
	return k.items.Do(ctx, 0, key, item)
}

// Remove takes out the key's waiting and delayed items, and returns them in the order
// accepted. Those that came from Do are not returned: Do fails with [sluice.ErrDropped].
// Running items go on, and the key still takes new ones. A handler or OnError may call
// Remove. Once the pool has stopped it returns nil, and Close has the items.
func (k *Keyed[T]) Remove(key string) []T {
	return k.items.Remove(key, func(T) bool { return true })
}

// Override gives one key other limits, such as a site's Crawl-delay, also for
// items already waiting. Zero fields inherit from NewKeyed's, and PerKey{} ends
// the override. A rate of 0, such as sluice.PerSecond(0), pauses the key.
//
// The key keeps the tokens that it has in hand, up to the new Burst; one that is new, or
// forgotten, starts with all of that. To hold the next item back too, call Pause.
func (k *Keyed[T]) Override(key string, limits PerKey) error {
	if err := limits.check(check.RateOrPause, k.each); err != nil {
		return err
	}
	return k.items.Engine.Override(key, workers.KeyLimits(limits))
}

// Pause starts none of the key's items for d. It never shortens an earlier pause.
func (k *Keyed[T]) Pause(key string, d time.Duration) { k.items.Engine.Pause(key, d) }

// Rate returns the starts a second that the key is now allowed: what it has learned
// if it is adaptive, and otherwise its Rate, or 0 if it has none.
func (k *Keyed[T]) Rate(key string) float64 { return k.items.Engine.Rate(key) }

// SetWorkers changes the overall Workers. Lowering it interrupts no handler.
func (k *Keyed[T]) SetWorkers(n int) error { return k.items.Engine.SetWorkers(n) }

// Stats reports on all keys together, as [Pool.Stats] does.
func (k *Keyed[T]) Stats() sluice.Stats { return k.items.Engine.Stats(0) }

// Drain works as [Pool.Drain] does.
func (k *Keyed[T]) Drain(ctx context.Context) error { return k.items.Engine.Drain(ctx) }

// Shutdown works as [Pool.Shutdown] does.
func (k *Keyed[T]) Shutdown(ctx context.Context) error { return k.items.Engine.Shutdown(ctx) }

// Done works as [Pool.Done] does.
func (k *Keyed[T]) Done() <-chan struct{} { return k.items.Engine.Done() }

// Close cancels the handlers and waits for them. It returns each key's items
// still to do, in the order accepted; later calls return nil.
func (k *Keyed[T]) Close() map[string][]T { return k.items.Close() }
