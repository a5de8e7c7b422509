// Package workers runs the items of pool.Pool, pool.Keyed, pool.Map and
// priority.Dispatcher, which differ only in their Order.
//
// An item waits in a Queue (queue.go). The admission loop asks the Order which queue
// is next, and if that item fits every limit, charges them and hands it to a free
// worker (start.go). So the token comes last, and an item that cannot start holds no
// worker. The worker calls the handler (worker.go), and the outcome ends the item or
// puts it back (outcome.go). Drain, Shutdown and Close are in end.go.
//
// One mutex guards everything, and no user code runs under it.
package workers

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/internal/spin"
	"github.com/sluice/sluice/internal/waitq"
)

// DefaultQueue is how many items may wait where the user has set no Queue.
const DefaultQueue = 1024

// Config describes an Engine whose items are T.
type Config[T any] struct {
	Handle func(context.Context, T) error
	Order  Order[T]
	// Timed says that the Order needs the time. An Engine that does not reads no
	// clock for its items, which would more than double their cost.
	Timed bool

	// As in pool.Config and priority.Config.
	Workers  int
	Rate     sluice.Rate
	Burst    int
	Adaptive bool
	Retry    retry.Policy
	Limiter  sluice.Limiter
	Headroom float64
	OnError  func(*sluice.ItemError) error
	OnDrop   func(tier string, item T, why error)

	// Cost returns what an item costs a Quota. See CostOf.
	Cost func(T) map[string]int
	// PauseKey confines a RetryAfter to its item's queue. Otherwise it pauses all.
	PauseKey bool
	// FailInOrder, if set, makes a failure stop only the items accepted after the
	// failed one, and hears of that one. It runs under the lock.
	FailInOrder func(item T, err error)
}

// Engine runs accepted items on workers that it starts on demand.
type Engine[T any] struct {
	cfg    Config[T]
	ctx    context.Context
	cancel context.CancelCauseFunc
	wg     sync.WaitGroup // the workers, and the reporter of drops
	done   chan struct{}  // closed when all have been joined

	mu      spin.Mutex
	loop    admit.Loop[Queue[T]]
	pace    Pace // of all items together
	seq     int64
	waiting int // items, delayed ones included
	running int
	delayed container.Heap[time.Duration, delayedJob[T]] // by when they are due
	workerSet[T]
	asking

	key        engineKey
	arrivals   int64 // of blocked callers so far
	callers    waitq.Pool[submission[T]]
	waitingDos waitq.Queue[submission[T]] // callers of Do whose items are waiting

	errorTurn chan struct{}               // holds a value during a call of OnError
	drops     container.Ring[leftover[T]] // the first is being reported
	ending[T]
	inOrder[T]
}

// New returns a running Engine, which the caller must end.
func New[T any](ctx context.Context, cfg Config[T]) (*Engine[T], error) {
	if cfg.Handle == nil {
		return nil, check.Invalid("handler", "nil")
	}
	if err := cmp.Or(
		checkWorkers(cfg.Workers),
		check.NotNegative("Attempts", cfg.Retry.Attempts),
		check.NotNegative("MaxPause", cfg.Retry.MaxPause),
	); err != nil {
		return nil, err
	}
	cfg.Timed = cfg.Timed || cfg.Limiter != nil || cfg.Rate != sluice.Rate{}
	e := &Engine[T]{cfg: cfg, done: make(chan struct{}), errorTurn: make(chan struct{}, 1)}
	e.workerSet = workerSet[T]{workers: make(map[*worker[T]]struct{}), parked: sync.Cond{L: &e.mu}, trimAt: arith.Never}
	e.quota, e.cutoff = quotaOf(cfg.Limiter), noCutoff
	e.loop.Init(e, e.catchUp)
	e.pace.Set(cfg.Rate, max(cfg.Burst, 1), cfg.Adaptive, e.loop.Last().Now)
	e.loop.SetRate(cfg.Rate)
	e.ctx, e.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(e.ctx, e.join)
	return e, nil
}

func checkWorkers(n int) error { return check.Range("Workers", n, 1, check.MaxCapacity) }

// timed reports whether the next choice depends on the time.
func (e *Engine[T]) timed() bool { return e.cfg.Timed || e.pace.resume > 0 || e.delayed.Len() > 0 }

// observe reads the clock, if it matters. Call it on taking the lock.
func (e *Engine[T]) observe() {
	if e.timed() {
		e.loop.Read()
	}
}

// Update runs f under the lock, unless the Engine has stopped, and then starts
// whatever f has made possible.
func (e *Engine[T]) Update(f func(pace.Moment)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.loop.Serve()
	if e.hasStopped() {
		return e.closedError()
	}
	f(e.loop.Read())
	return nil
}

// catchUp does whatever the time, or the end of the Engine's context, has brought.
func (e *Engine[T]) catchUp() { _ = e.Update(func(pace.Moment) {}) }

// View runs f under the lock, also after the Engine has stopped.
func (e *Engine[T]) View(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
}

// SetWorkers changes the most handlers that run at once. It interrupts none.
func (e *Engine[T]) SetWorkers(n int) error {
	if err := checkWorkers(n); err != nil {
		return err
	}
	return e.Update(func(pace.Moment) {
		e.cfg.Workers = n
		e.dismiss(len(e.workers) - e.maxGoroutines())
	})
}

// Stats returns a copy of a group's counts.
func (e *Engine[T]) Stats(g *Group[T]) sluice.Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := g.stats
	// Items that were let in past the Limit, because a worker is free, count as running.
	starting := min(max(s.Waiting-g.Limit, 0), e.startingSoon())
	s.Waiting -= starting
	s.Running += starting
	s.Waited = arith.Total(s.Waited)
	if e.cfg.Adaptive {
		s.Rate = e.pace.Rate()
	}
	return s
}
