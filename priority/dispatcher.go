package priority

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/crew"
	"github.com/sluice/sluice/internal/pace"
)

// Config describes a [Dispatcher].
type Config[T any] struct {
	Limits
	// Workers is the most handlers that run at once, and is required. Attempts is
	// the most tries of an item that returns RetryAfter; 0 means 5.
	Workers, Attempts int
	// MaxPause is the longest RetryAfter that is obeyed. 0 means an hour.
	MaxPause time.Duration
	// OnDrop hears of each item that waited past its tier's MaxWait, and is required
	// if any tier has one. It is called for one item at a time, outside any lock.
	// Drain and Close wait for it, so it must not call them.
	OnDrop func(tier string, item T, why error)
}

// Dispatcher is a worker pool with a queue for each tier. Errors, panics, fan-out
// and ending work as in package pool, and a RetryAfter pauses every tier.
//
// Each accepted item is handled, reported to OnDrop, or returned by
// [Dispatcher.Close]. A Dispatcher is safe for concurrent use.
type Dispatcher[T any] struct {
	crew   *crew.Crew[T, int]
	lanes  *lanes[T]
	onDrop bool
}

// New returns a running Dispatcher, which the caller must Drain or Close.
// Handlers get a context derived from ctx.
func New[T any](ctx context.Context, cfg Config[T], handle func(context.Context, T) error) (*Dispatcher[T], error) {
	s, err := newScheduler(cfg.Limits)
	if err != nil {
		return nil, err
	}
	d := &Dispatcher[T]{lanes: &lanes[T]{scheduler: s}, onDrop: cfg.OnDrop != nil}
	if err := d.checkDrops(cfg.Limits); err != nil {
		return nil, err
	}
	for i, t := range s.Tiers {
		d.lanes.all = append(d.lanes.all, &crew.Lane[T, int]{Name: t.Name, Limit: t.Queue, Stats: new(sluice.Stats), State: i})
	}
	d.crew, err = crew.New(ctx, crew.Config[T, int]{
		Handle:   handle,
		Workers:  cfg.Workers,
		Attempts: cfg.Attempts,
		MaxPause: cfg.MaxPause,
		Queue:    math.MaxInt,
		Chooser:  d.lanes,
		OnDrop:   cfg.OnDrop,
	})
	if err != nil {
		return nil, err
	}
	return d, nil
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
	return d.crew.Submit(ctx, tier, item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (d *Dispatcher[T]) TrySubmit(ctx context.Context, tier string, item T) error {
	return d.crew.Submit(ctx, tier, item, false)
}

// SetLimits changes the limits, also for items already waiting. The tiers must
// keep their names and order. A Total or Max of 0, such as sluice.PerSecond(0),
// pauses everything or that tier.
func (d *Dispatcher[T]) SetLimits(l Limits) error {
	err := d.checkDrops(l)
	if err != nil {
		return err
	}
	if closed := d.crew.Update(func(m pace.Moment) {
		if err = d.lanes.replan(l, m); err == nil {
			for i, lane := range d.lanes.all {
				lane.Limit = d.lanes.Tiers[i].Queue
				d.crew.Refresh(lane)
			}
		}
	}); closed != nil {
		return closed
	}
	return err
}

// SetWorkers changes Workers. Lowering it interrupts no handler.
func (d *Dispatcher[T]) SetWorkers(n int) error { return d.crew.SetWorkers(n) }

// Stats reports, for each tier, items accepted as Admitted, ErrFull as Refused,
// and items by outcome or state. Waited sums the time from each item's acceptance
// to its first start.
func (d *Dispatcher[T]) Stats() map[string]sluice.Stats {
	stats := make(map[string]sluice.Stats, len(d.lanes.all))
	for _, l := range d.lanes.all {
		stats[l.Name] = d.crew.Stats(l.Stats)
	}
	return stats
}

// Drain accepts nothing new, except from handlers, and waits until every item is
// done or dropped. It returns the error that stopped the Dispatcher, if any, or
// [sluice.ErrClosed] if Close did. If ctx ends first it returns ctx's error, and
// work goes on.
func (d *Dispatcher[T]) Drain(ctx context.Context) error { return d.crew.Drain(ctx) }

// Close cancels the handlers and waits for them. It returns each tier's items
// still to do, in the order accepted; later calls return nil.
func (d *Dispatcher[T]) Close() map[string][]T { return d.crew.Close() }

// lanes is the scheduler as a crew.Chooser. A lane's State is its tier's index.
type lanes[T any] struct {
	*scheduler
	all     []*crew.Lane[T, int]
	workers int
}

func (ls *lanes[T]) Lane(name string) (*crew.Lane[T, int], error) {
	i, err := ls.find(name)
	return ls.all[i], err
}

func (ls *lanes[T]) Lanes() iter.Seq[*crew.Lane[T, int]] { return slices.Values(ls.all) }

func (ls *lanes[T]) Changed(l *crew.Lane[T, int], m pace.Moment) {
	now := load{waiting: l.Len() > 0, oldest: arith.Never, running: l.Running()}
	if now.waiting {
		now.oldest = l.Oldest()
	}
	ls.setLoad(l.State, now, m)
}

func (ls *lanes[T]) Next(m pace.Moment, workers int, free bool) crew.Choice[T, int] {
	ls.workers = workers
	v := ls.next(m.Now, workers, free)
	choice := crew.Choice[T, int]{Drop: v.drop, Due: v.due, Chore: v.deadline}
	if v.tier != nobody {
		choice.Lane = ls.all[v.tier]
	}
	return choice
}

func (ls *lanes[T]) Start(l *crew.Lane[T, int], m pace.Moment) { ls.start(l.State, ls.workers, m) }
