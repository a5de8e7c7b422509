package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/internal/workers"
)

// Config describes a pool. Only Workers is required.
type Config struct {
	// Workers is the most handlers that run at once, up to 1<<24. Goroutines are
	// started on demand, and end when nothing may start.
	Workers int
	// Rate is how fast items start, at most 10,000,000/s. Unset: no pacing.
	Rate sluice.Rate
	// Burst is how many items may start together at that Rate. 0 means 1.
	Burst int
	// Adaptive makes Rate a ceiling, and learns the real limit below it from the
	// handler's outcomes: nil is accepted, RetryAfter is refused, and a rising latency
	// is a queue. Finding the limit uses up no item's Attempts.
	Adaptive bool
	// Limiter takes the place of Rate, for a limit that is shared with others or
	// changed while the pool runs. A quota.Quota is charged each item's own cost, and
	// hears of Settle and RetryAfter. The caller closes it, after the pool.
	Limiter sluice.Limiter
	// Queue is the most items waiting or delayed, up to 1<<24. 0 means 1024, or
	// 100,000 in a Keyed. Map and Each read that far ahead, or with 0, about a second's work.
	Queue int
	// Attempts is the most tries of an item that returns RetryAfter or Backoff. 0 means 5.
	Attempts int
	// MaxPause is the longest RetryAfter that is obeyed, and the longest Backoff. 0
	// means an hour.
	MaxPause time.Duration
	// OnError hears of each item that has failed for good, or panicked. If it returns
	// nil, the item is done with and the rest go on; an error stops the pool. Without
	// OnError, the first failure stops the pool.
	//
	// It is called for one item at a time, outside any lock, and holds that item's worker.
	// So it must not wait for the pool: no Submit, Do, Drain, Shutdown or Close.
	OnError func(*sluice.ItemError) error `json:"-"`
}

func (cfg *Config) check() error {
	paced := cfg.Rate != sluice.Rate{}
	switch {
	case cfg.Adaptive && (!paced || cfg.Limiter != nil):
		return check.Invalid("Adaptive", "it needs a Rate as its ceiling, and no Limiter")
	case paced && cfg.Limiter != nil:
		return check.Invalid("Limiter", "set it or Rate, not both")
	case !paced && cfg.Burst != 0:
		return check.Invalid("Burst", "it needs a Rate")
	}
	return cmp.Or(
		check.Optional(check.Rate, "Rate", cfg.Rate),
		check.Range("Burst", cfg.Burst, 0, check.MaxBurst),
		check.Range("Queue", cfg.Queue, 0, check.MaxCapacity),
	)
}

// complete checks cfg, and returns base with cfg's settings.
func (cfg *Config) complete(base workers.Config, defaultQueue int) (workers.Config, error) {
	base.Tiers = []workers.Tier{{Queue: cmp.Or(cfg.Queue, defaultQueue)}}
	base.Workers, base.Limiter, base.OnError = cfg.Workers, cfg.Limiter, cfg.OnError
	base.Rate, base.Burst, base.Adaptive = cfg.Rate, cfg.Burst, cfg.Adaptive
	base.Retry = retry.Policy{Attempts: cfg.Attempts, MaxPause: cfg.MaxPause}
	return base, cfg.check()
}

// start starts an engine, whose items cost what they say.
func start[T any](ctx context.Context, cfg Config, defaultQueue int, base workers.Config, funcs workers.Funcs[T]) (*workers.Items[T], error) {
	base, err := cfg.complete(base, defaultQueue)
	if err != nil {
		return nil, err
	}
	funcs.Cost, err = workers.CostOf[T](cfg.Limiter)
	if err != nil {
		return nil, err
	}
	return workers.New(ctx, base, funcs)
}
