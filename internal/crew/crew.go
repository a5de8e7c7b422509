// Package crew is the worker crew behind pool.Pool, pool.Keyed and
// priority.Dispatcher, which differ only in how the next item is chosen.
//
// Items wait in lanes. A worker that is free asks a Chooser for a lane, waits for
// the Limiter if there is one, and only then takes the lane's first item. So the
// token comes last, and an item that cannot start never holds a worker.
//
// One mutex guards everything, and no user code runs under it.
package crew

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/ring"
	"github.com/sluice/sluice/internal/spin"
	"github.com/sluice/sluice/internal/waitq"
)

// DefaultQueue is how many items may wait where the user has set no Queue.
const DefaultQueue = 1024

// Config describes a Crew whose items are T and whose lanes each carry an S.
type Config[T, S any] struct {
	Handle func(context.Context, T) error

	// As in pool.Config.
	Workers, Attempts int
	MaxPause          time.Duration
	Limiter           sluice.Limiter

	Queue   int           // most items waiting in all lanes together
	Chooser Chooser[T, S] // nil: one lane, and no clock to read

	// PauseLane confines a RetryAfter to its lane. With nil, it pauses the crew.
	PauseLane func(l *Lane[T, S], until time.Duration)
	// InOrder makes a failure stop only the items accepted after the failed one.
	InOrder bool
	OnDrop  func(lane string, item T, why error)
	Cleanup func() // runs after the last worker has returned
}

// Crew runs accepted items on workers that it starts on demand.
type Crew[T, S any] struct {
	cfg  Config[T, S]
	ctx  context.Context
	halt context.CancelFunc
	wg   sync.WaitGroup // the workers, and the reporter of drops
	done chan struct{}  // closed when all have been joined

	mu      spin.Mutex
	only    Lane[T, S] // used if there is no Chooser
	seq     uint64     // of the last item accepted
	queued  int
	running int

	lobby waitq.Pool[submission[T, S]]
	line  waitq.Queue[submission[T, S]] // blocked on Queue alone

	workers  map[*worker]struct{}
	parked   sync.Cond
	idle     int
	summoned bool // a worker is on its way, and will summon the next

	pacing    bool // a worker is waiting for the Limiter
	paceCtx   context.Context
	interrupt context.CancelFunc

	clock  pace.Clock
	alarm  pace.Alarm
	resume time.Duration // the end of a pause, or 0

	drops     ring.Ring[leftover[T]] // the first is being reported
	left      []leftover[T]          // failed or interrupted
	failedSeq uint64                 // for InOrder
	draining  bool
	stopped   bool
	err       error
}

// New returns a running Crew, which the caller must Drain or Close.
func New[T, S any](ctx context.Context, cfg Config[T, S]) (*Crew[T, S], error) {
	if cfg.Handle == nil {
		return nil, check.Invalid("handler", "nil")
	}
	if err := cmp.Or(
		checkWorkers(cfg.Workers),
		check.NotNegative("Attempts", cfg.Attempts),
		check.NotNegative("MaxPause", cfg.MaxPause),
	); err != nil {
		return nil, err
	}
	cfg.Attempts = cmp.Or(cfg.Attempts, 5)
	cfg.MaxPause = cmp.Or(cfg.MaxPause, time.Hour)
	c := &Crew[T, S]{
		cfg:       cfg,
		done:      make(chan struct{}),
		only:      Lane[T, S]{Limit: math.MaxInt, Stats: new(sluice.Stats)},
		workers:   make(map[*worker]struct{}),
		clock:     pace.NewClock(pace.Zero()),
		alarm:     pace.NewAlarm(),
		failedSeq: math.MaxUint64,
	}
	c.ctx, c.halt = context.WithCancel(ctx)
	c.parked.L = &c.mu
	go c.supervise()
	return c, nil
}

func checkWorkers(n int) error { return check.Range("Workers", n, 1, check.MaxCapacity) }

// supervise answers the alarm until the crew stops, then joins its goroutines.
func (c *Crew[T, S]) supervise() {
	for running := true; running; {
		select {
		case <-c.alarm.C():
		case <-c.ctx.Done():
		}
		running = c.Update(func(pace.Moment) {}) == nil
	}
	c.wg.Wait()
	if c.cfg.Cleanup != nil {
		c.cfg.Cleanup()
	}
	close(c.done)
}

// Update runs f under the crew's lock, unless the crew has stopped, and then
// starts whatever f has made possible.
func (c *Crew[T, S]) Update(f func(pace.Moment)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.halted() {
		return c.closedError()
	}
	f(c.clock.Read())
	c.dispatch()
	return nil
}

// SetWorkers changes the most handlers that run at once. It interrupts none.
func (c *Crew[T, S]) SetWorkers(n int) error {
	if err := checkWorkers(n); err != nil {
		return err
	}
	return c.Update(func(pace.Moment) {
		if c.cfg.Workers = n; len(c.workers) > n {
			c.wakeAll()
		}
	})
}

// Stats returns a copy of the counts that some lanes share, or of the only lane's if s is nil.
func (c *Crew[T, S]) Stats(s *sluice.Stats) sluice.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	snapshot := *cmp.Or(s, c.only.Stats)
	starting := min(max(c.queued-c.cfg.Queue, 0), c.eager())
	snapshot.Waiting -= starting
	snapshot.Running += starting
	snapshot.Waited = arith.Total(snapshot.Waited)
	return snapshot
}
