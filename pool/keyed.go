package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/crew"
	"github.com/sluice/sluice/internal/pace"
)

// PerKey holds the limits that each key of a [Keyed] has to itself.
type PerKey struct {
	// Rate is how fast one key's items start. Required; at most 10,000,000/s.
	Rate sluice.Rate
	// Burst is how many of them may start together, at most 1<<20. 0 means 1.
	Burst int
	// Workers is the most of them running at once. 0 means no cap.
	Workers int
	// Queue is the most of them waiting. 0 means no cap.
	Queue int
}

func (p PerKey) checkSizes() error {
	return cmp.Or(
		check.Range("PerKey.Burst", p.Burst, 0, check.MaxBurst),
		check.Range("PerKey.Workers", p.Workers, 0, check.MaxCapacity),
		check.Range("PerKey.Queue", p.Queue, 0, check.MaxCapacity),
	)
}

// Keyed is a [Pool] in which each key, such as a host or a tenant, also has its
// own rate. An item starts only when a worker, its key's token and the overall
// token are all there, so a slow or paused key never holds a worker. Keys that
// are ready take turns; within a key, items start in the order accepted.
//
// A key costs no goroutine or timer. Unless it has an override, it is forgotten
// within a second of having no work and a full bucket.
type Keyed[T any] struct {
	crew *crew.Crew[T, key]
	keys *keys[T]
}

// NewKeyed returns a running Keyed. The limits in cfg hold for all keys together.
func NewKeyed[T any](ctx context.Context, cfg Config, each PerKey, handle func(context.Context, T) error) (*Keyed[T], error) {
	if err := cmp.Or(check.Rate("PerKey.Rate", each.Rate), each.checkSizes()); err != nil {
		return nil, err
	}
	each.Burst = max(each.Burst, 1)
	ks := &keys[T]{defaults: each, byName: make(map[string]*crew.Lane[T, key])}
	c, err := start(ctx, cfg, crew.Config[T, key]{Handle: handle, Queue: 100_000, Chooser: ks, PauseLane: ks.pause})
	if err != nil {
		return nil, err
	}
	return &Keyed[T]{c, ks}, nil
}

// Submit accepts an item, blocking while its key's queue or the whole queue is
// full. It fails as [Pool.Submit] does.
func (k *Keyed[T]) Submit(ctx context.Context, key string, item T) error {
	return k.crew.Submit(ctx, key, item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (k *Keyed[T]) TrySubmit(ctx context.Context, key string, item T) error {
	return k.crew.Submit(ctx, key, item, false)
}

// Override gives one key other limits, such as a site's Crawl-delay, also for
// items already waiting. Zero fields inherit from NewKeyed's, and PerKey{} ends
// the override. A rate of 0, such as sluice.PerSecond(0), pauses the key. Tokens
// earned at the old rate are kept; to hold the next item back too, call Pause.
func (k *Keyed[T]) Override(key string, limits PerKey) error {
	if err := cmp.Or(check.Optional(check.RateOrPause, "PerKey.Rate", limits.Rate), limits.checkSizes()); err != nil {
		return err
	}
	return k.crew.Update(func(m pace.Moment) {
		l := k.keys.lane(key)
		k.keys.override(l, limits, m)
		k.crew.Refresh(l)
	})
}

// Pause starts none of the key's items for d. It never shortens an earlier pause.
func (k *Keyed[T]) Pause(key string, d time.Duration) {
	_ = k.crew.Update(func(m pace.Moment) { // a pool that has stopped starts nothing anyway
		l := k.keys.lane(key)
		k.keys.pause(l, arith.Add(m.Now, max(d, 0)))
		k.crew.Refresh(l)
	})
}

// SetWorkers changes the overall Workers. Lowering it interrupts no handler.
func (k *Keyed[T]) SetWorkers(n int) error { return k.crew.SetWorkers(n) }

// Stats reports on all keys together, as [Pool.Stats] does, except that Waited
// sums the time from each item's acceptance to its first start.
func (k *Keyed[T]) Stats() sluice.Stats { return k.crew.Stats(&k.keys.stats) }

// Drain works as [Pool.Drain] does.
func (k *Keyed[T]) Drain(ctx context.Context) error { return k.crew.Drain(ctx) }

// Close cancels the handlers and waits for them. It returns each key's items
// still to do, in the order accepted; later calls return nil.
func (k *Keyed[T]) Close() map[string][]T { return k.crew.Close() }
