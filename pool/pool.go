package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/crew"
	"github.com/sluice/sluice/tokenchan"
)

// Config describes a pool. Only Workers is required.
type Config struct {
	// Workers is the most handlers that run at once, up to 1<<24. Goroutines are
	// started on demand.
	Workers int
	// Rate is how fast items start, at most 10,000,000/s. Unset: no pacing.
	Rate sluice.Rate
	// Burst is how many items may start together at that Rate. 0 means 1.
	Burst int
	// Limiter takes the place of Rate, for a limit that is shared with others or
	// changed while the pool runs. The caller closes it, after the pool.
	Limiter sluice.Limiter
	// Queue is the most items waiting, up to 1<<24. 0 means 1024, or 100,000 in a Keyed.
	Queue int
	// Attempts is the most tries of an item that returns RetryAfter. 0 means 5.
	Attempts int
	// MaxPause is the longest RetryAfter that is obeyed. 0 means an hour.
	MaxPause time.Duration
}

// PanicError is the error of a handler that panicked or called runtime.Goexit.
// Its field Value is what was given to panic (nil for Goexit), and Stack is the
// handler's stack trace as a []byte. If Value is an error, PanicError wraps it.
type PanicError = sluice.PanicError

// Pool hands items to a handler, on up to Workers goroutines and at up to Rate.
// End it with [Pool.Drain] or [Pool.Close]. It is safe for concurrent use.
type Pool[T any] struct{ crew *crew.Crew[T, struct{}] }

// New returns a running Pool. Handlers get a context derived from ctx.
func New[T any](ctx context.Context, cfg Config, handle func(context.Context, T) error) (*Pool[T], error) {
	c, err := start(ctx, cfg, crew.Config[T, struct{}]{Handle: handle, Queue: crew.DefaultQueue})
	if err != nil {
		return nil, err
	}
	return &Pool[T]{c}, nil
}

// start completes base, whose Queue is the default, from cfg and starts the crew.
func start[T, S any](ctx context.Context, cfg Config, base crew.Config[T, S]) (*crew.Crew[T, S], error) {
	if err := check.Range("Queue", cfg.Queue, 0, check.MaxCapacity); err != nil {
		return nil, err
	}
	base.Queue = cmp.Or(cfg.Queue, base.Queue)
	base.Workers, base.Attempts, base.MaxPause, base.Limiter = cfg.Workers, cfg.Attempts, cfg.MaxPause, cfg.Limiter

	switch paced := cfg.Rate != (sluice.Rate{}); {
	case paced && cfg.Limiter != nil:
		return nil, check.Invalid("Limiter", "set it or Rate, not both")
	case paced:
		bucket, err := tokenchan.New(tokenchan.Config{Rate: cfg.Rate, Burst: cfg.Burst})
		if err != nil {
			return nil, err
		}
		base.Limiter, base.Cleanup = bucket, bucket.Close
	case cfg.Burst != 0:
		return nil, check.Invalid("Burst", "it needs a Rate")
	}

	c, err := crew.New(ctx, base)
	if err != nil && base.Cleanup != nil {
		base.Cleanup()
	}
	return c, err
}

// Submit accepts an item, blocking while the queue is full. It fails with ctx's
// error or [sluice.ErrClosed], and the item is then still the caller's.
func (p *Pool[T]) Submit(ctx context.Context, item T) error {
	return p.crew.Submit(ctx, "", item, true)
}

// TrySubmit is like Submit, but fails with [sluice.ErrFull] rather than block.
func (p *Pool[T]) TrySubmit(ctx context.Context, item T) error {
	return p.crew.Submit(ctx, "", item, false)
}

// SetWorkers changes Workers. Lowering it interrupts no handler.
func (p *Pool[T]) SetWorkers(n int) error { return p.crew.SetWorkers(n) }

// Stats reports items accepted as Admitted, ErrFull as Refused, and items by
// outcome or state. Waited is the time that a free worker waited for a token.
func (p *Pool[T]) Stats() sluice.Stats { return p.crew.Stats(nil) }

// Drain accepts nothing new, except from handlers, and waits until every item is
// done. It returns the error that stopped the pool, if any, or [sluice.ErrClosed]
// if Close did. If ctx ends first it returns ctx's error, and work goes on.
func (p *Pool[T]) Drain(ctx context.Context) error { return p.crew.Drain(ctx) }

// Close cancels the handlers and waits for them. It returns the items still to
// do, in the order accepted; later calls return nil.
func (p *Pool[T]) Close() []T { return p.crew.Close()[""] }
