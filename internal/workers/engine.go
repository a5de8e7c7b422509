// Package workers runs the items of every pool and Dispatcher.
//
// An Engine has tiers, a tier has a queue for each key, and a queue has jobs. A Pool is one
// tier with one key, a Keyed is one tier, and a Dispatcher's keys are its tenants.
//
// A job is in one place at a time:
//
//	blocked → fresh → running → answered, reported, or left for Close
//	                  ↑  ↓   ↓
//	                  again ← delayed
//
// One mutex guards everything, and no handler or callback runs under it. Every change is
// made between lock, which reads the clock, and unlock, which starts a worker if the change
// has let a job start. A worker runs jobs for as long as one may start, and then ends.
//
// Read submit.go for how an item comes in, run.go for how it starts, and outcome.go for how it ends.
//
// # Words
//
//	job      one item, and what the Engine knows of it
//	caller   a goroutine that is blocked in Submit or Do
//	call     one call of the handler, for a job or a batch; it holds one worker
//	pacer    the rate and the pause of one key, or of the whole Engine
//	ask      a call of the Limiter, for the job that is next
//	report   a job that OnError or OnDrop is to hear of
//	timer    a job or a queue that is waiting for a time; the one real timer is the alarm
package workers

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/retry"
)

// DefaultQueue is how many items may wait where the user has set no Queue.
const DefaultQueue = 1024

// Config describes an Engine, apart from the type of its items.
type Config struct {
	Tiers     []Tier
	Scheduler Scheduler  // nil if there is one tier, with no limit of its own
	PerKey    *KeyLimits // nil if every key is ""
	PauseKey  bool       // a refusal pauses only its item's key
	Batch     *Batch     // nil if a handler takes one item
	// OutliveLimiter has a failing Limiter begin a Shutdown, so that the running handlers finish.
	OutliveLimiter bool

	// As in pool.Config and priority.Config.
	Workers  int
	Rate     sluice.Rate
	Burst    int
	Adaptive bool
	Retry    retry.Policy
	Limiter  sluice.Limiter
	Headroom float64
	OnError  func(*sluice.ItemError) error
}

// Tier is the part of a priority.Tier that is about waiting.
type Tier struct {
	Name    string
	Queue   int
	MaxWait time.Duration
}

// A Scheduler decides which tier goes next. It runs under the Engine's lock.
type Scheduler interface {
	// Rate returns the limit on all tiers together, if there is one.
	Rate() sluice.Rate
	// SetLoad says whether a tier has an item to start, and how many it has running.
	SetLoad(tier int, waiting bool, running int, m pace.Moment)
	// Next returns the tier that may start an item now, or -1, and when that answer may change.
	Next(now time.Duration, workers int) (tier int, due time.Duration)
	// Allows reports whether a tier may start an item now, though it may not be its turn.
	Allows(tier int, now time.Duration, workers int) bool
	// LeavesHeadroom reports whether a tier that may start must leave a Quota's Headroom alone.
	LeavesHeadroom(tier int, now time.Duration) bool
	// Start charges a tier that may start.
	Start(tier, workers int, s Start, m pace.Moment)
}

// Start describes one start under a Limiter. Without one it is zero.
type Start struct {
	Waited time.Duration // since the item was accepted
	Easy   bool          // the Limiter is a Quota, and the item waited neither for that nor for its turn
	Worth  keeper.Worth  // how much of that Quota it took
}

// Engine runs accepted items on workers that it starts on demand.
type Engine struct {
	cfg    Config
	items  itemType
	quota  *keeper.Keeper // the Limiter, if it is a Quota
	paced  bool           // there is a limit besides Workers
	ctx    context.Context
	cancel context.CancelCauseFunc
	wg     sync.WaitGroup // all of its goroutines
	done   chan struct{}  // closed when they have been joined

	mu     mutex
	clock  pace.Clock
	alarm  pace.Alarm
	timers container.Heap[time.Duration, timer]

	tiers    []tier
	pacer    pacer                // of all jobs together
	seq      int64                // jobs accepted so far
	running  container.List[*job] // those whose handler has yet to return
	busy     int                  // workers that a handler or OnError holds
	spawning bool                 // a new worker has yet to look for a job
	ask      *ask                 // the call of the Limiter, or its unused answer
	aside    *ask                 // a lower tier's, while an urgent job is next
	reports  container.Ring[report]
	fast     fastPath
	callers  spareCallers

	phase      phase
	err        error  // why it stopped
	cutOff     bool   // it stopped with items unstarted
	unfinished []*job // failed or interrupted, for Close
}

// A timer is a job or a queue that is waiting for a time.
type timer interface{ fire(*Engine) }

func newEngine(ctx context.Context, cfg Config, items itemType) (*Engine, error) {
	if err := cmp.Or(
		checkWorkers(cfg.Workers),
		check.NotNegative("Attempts", cfg.Retry.Attempts),
		check.NotNegative("MaxPause", cfg.Retry.MaxPause),
	); err != nil {
		return nil, err
	}
	e := &Engine{cfg: cfg, items: items, quota: quotaOf(cfg.Limiter), done: make(chan struct{})}
	limitedOverall := cfg.Rate != sluice.Rate{} || cfg.Limiter != nil
	e.paced = limitedOverall || cfg.Scheduler != nil || cfg.PerKey != nil
	e.clock = pace.NewClock(pace.Unix())
	e.clock.SetRate(cfg.Rate)
	e.alarm = pace.NewAlarmFunc(e.wake)
	e.pacer.set(cfg.Rate, cfg.Burst, cfg.Adaptive, e.now())
	e.tiers = make([]tier, len(cfg.Tiers))
	for i, t := range cfg.Tiers {
		e.tiers[i] = tier{Tier: t, rank: i, queues: make(map[string]*queue)}
	}
	e.initFastPath()
	e.ctx, e.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(e.ctx, e.join)
	return e, nil
}

func checkWorkers(n int) error { return check.Range("Workers", n, 1, check.MaxCapacity) }

// lock locks the Engine, and brings it up to date with its context and the clock.
func (e *Engine) lock() {
	e.mu.lockWithoutSpinning()
	e.catchUp()
}

// catchUp stops the Engine if its context has ended, and reads the clock.
func (e *Engine) catchUp() {
	if e.phase < stopped && e.ctx.Err() != nil {
		e.stop(causeOf(e.ctx))
	}
	e.clock.Read()
}

// unlock starts a worker if a job may start, and unlocks the Engine. A goroutine for each job
// would cost more than a short handler, so it starts one at a time, and that one starts the next.
func (e *Engine) unlock() {
	if !e.spawning && e.next() != nil {
		e.spawning = true
		e.wg.Go(func() {
			e.lock()
			e.spawning = false
			e.work()
		})
	}
	e.mu.Unlock()
}

// wake makes a worker of the goroutine on which the alarm rings.
func (e *Engine) wake() {
	e.lock()
	if e.phase < stopped { // otherwise join may be waiting already, and nothing will start
		e.wg.Add(1)
		defer e.wg.Done()
	}
	e.work()
}

// now returns the time at which the Engine was locked.
func (e *Engine) now() time.Duration { return e.clock.Last().Now }

// update runs f under the lock, unless the Engine has stopped.
func (e *Engine) update(f func()) error {
	e.lock()
	defer e.unlock()
	if e.phase == stopped {
		return e.closedError()
	}
	f()
	return nil
}

// SetWorkers changes the most handlers that run at once. It interrupts none.
func (e *Engine) SetWorkers(n int) error {
	if err := checkWorkers(n); err != nil {
		return err
	}
	return e.update(func() { e.cfg.Workers = n })
}

// SetReadAhead lets at most n items wait for their first try, within the first tier's Queue.
func (e *Engine) SetReadAhead(n int) {
	_ = e.update(func() { // once it has stopped, it accepts none
		e.tiers[0].readAhead = n
		e.letIn(&e.tiers[0])
	})
}

// SetTiers calls change under the lock, so that it may change the Scheduler, and applies the
// tiers that it returns.
func (e *Engine) SetTiers(change func(pace.Moment) []Tier) error {
	return e.update(func() {
		for i, t := range change(e.clock.Last()) {
			e.tiers[i].Queue, e.tiers[i].MaxWait = t.Queue, t.MaxWait // Name is read without the lock
		}
		for q := range e.queues {
			for _, j := range q.waitingJobs() {
				e.setTimer(j)
			}
			e.changed(q)
		}
	})
}

// Stats returns a tier's counts.
func (e *Engine) Stats(tier int) sluice.Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.tiers[tier].stats
	if e.cfg.Adaptive {
		s.Rate = e.pacer.rate()
	}
	return s
}
