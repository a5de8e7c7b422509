// Package line is the one way to wait on a Store.
//
// Callers queue in their own process (this file). The Line asks the Store on their behalf, with
// one request out at a time (trip.go), for the calls that can start soon (order.go). What the Store
// books is kept as stock (stock.go), on which the first caller draws when its time comes. A caller
// who is further off is not charged, and the Line asks again (refusal.go).
//
// The owner's mutex guards everything. An idle Line has no goroutine and no timer.
package line

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/internal/waitq"
)

// Config configures a Line.
type Config struct {
	Store  Store
	Limits *Limits
	Scopes []reserve.Scope // the pauses that it obeys; the first is its own
	Clock  pace.Origin     // which counts from the Unix epoch
	Owner  Owner           // optional
	Family *Family         // optional
}

// Limits are what a Line's callers wait for. They are replaced, and never changed.
type Limits struct {
	List    []reserve.Limit
	Roles   []Role // of each
	Stopped bool   // nobody may start
}

// Role is what a limit is there for.
type Role uint8

// The roles.
const (
	Stated   Role = iota
	Spacing       // it spreads calls evenly, and has no Headroom
	InFlight      // it counts running calls: see inflight.go
)

// An Owner holds callers back for reasons of its own.
type Owner interface {
	// Opens returns when c, which is next, may start, and what holds it up until then.
	Opens(c *Call) (at time.Duration, reason string)
	// Spaced returns when c is far enough from the last start, which may have been late. Unlike Opens,
	// it does not put off asking the Store, which alone can give c its place among other Lines' callers.
	Spaced(c *Call) time.Duration
	// Room reports whether it sets a pace of its own, and if so the most callers, at least 1, that
	// it would let start within span.
	Room(span time.Duration) (most int, paces bool)
	// WantsFresh reports whether First goes before Again for now.
	WantsFresh() bool
	// Doom returns the error with which to pass over c, which could start, or nil.
	Doom(c *Call, waited time.Duration) error
}

// Line is a line of callers who wait for the same limits.
type Line struct {
	mu     *sync.Mutex
	config Config
	id     uint32 // as a reserve.Waiter
	loop   admit.Blocking[*Call]
	queues [Lower + 1]waitq.Queue[*Call] // by Tier
	closed bool

	pausedUntil time.Duration
	firstGiveUp time.Duration // no waiter's giveUp is sooner
	heldUp      uint64        // how often the first waiter was found waiting for more than a round trip

	stock    stock
	demand   demand
	news     news
	trip     trip
	refusal  refusal
	failure  failure
	inFlight inFlight
}

// Init readies l for an owner that mu guards.
func (l *Line) Init(mu *sync.Mutex, c Config) {
	l.mu, l.config, l.id, l.firstGiveUp = mu, c, rand.Uint32()|1, arith.Never
	l.loop.Init(mu, (*callers)(l))
	l.loop.Clock = pace.NewClock(c.Clock)
	l.adopt(c.Limits)
}

func (l *Line) adopt(limits *Limits) {
	l.config.Limits, l.trip.tightest = limits, -1
	var slowest arith.Rate
	for i := range limits.List {
		if rate := limits.List[i].Rate; limits.Roles[i] != InFlight && (slowest.N == 0 || arith.Faster(slowest, rate)) {
			slowest = rate
		}
	}
	l.loop.SetRate(slowest)
}

// Now reads the clock.
func (l *Line) Now() time.Duration { return l.loop.Peek().Now }

// Then returns the clock's latest reading.
func (l *Line) Then() time.Duration { return l.loop.Last().Now }

// Len returns the number of waiters.
func (l *Line) Len() int {
	return l.queues[Again].Len() + l.queues[First].Len() + l.queues[Lower].Len()
}

// FreshWaiting reports whether a caller is waiting for its first try.
func (l *Line) FreshWaiting() bool { return l.Len() > l.queues[Again].Len() }

// Idle reports whether a new Line could take l's place.
func (l *Line) Idle() bool {
	if l.Len() > 0 || len(l.stock) > 0 || len(l.inFlight.calls) > 0 {
		return false
	}
	return !l.trip.out && !l.news.any() && l.Paused() == 0
}

// Wait unlocks the mutex, and blocks until c has been charged and may start. It returns
// ctx's error as it is. The caller has checked that ctx is live.
func (l *Line) Wait(ctx context.Context, c *Call) error {
	l.arrive(ctx, c)
	if err := l.hopeless(c); err != nil {
		l.mu.Unlock()
		return err
	}
	l.firstGiveUp = min(l.firstGiveUp, c.giveUp)
	err := l.loop.Wait(ctx, &l.queues[c.Tier], c)
	if c.take != nil {
		raise(<-c.take) // a user's Take must be done with ctx
	}
	raise(err)
	return err
}

func (l *Line) arrive(ctx context.Context, c *Call) {
	c.ctx, c.arrived, c.heldUp, c.giveUp = ctx, l.loop.Read().Now, l.heldUp, arith.Never
	if !c.Deadline.IsZero() {
		c.giveUp = arith.Add(c.arrived, max(time.Until(c.Deadline), 0))
	}
	if c.MaxWait > 0 {
		c.giveUp = min(c.giveUp, arith.Add(c.arrived, c.MaxWait))
	}
	if c.Tier == Lower {
		l.demand.noteLower(c)
	}
}

// hopeless returns the error for a call that is known to be unable to start.
func (l *Line) hopeless(c *Call) error {
	paused := l.pausedUntil - l.Then()
	switch {
	case l.closed:
		return check.ErrClosed
	case paused <= 0:
		return nil
	case c.tooLate(l.pausedUntil):
		return &LateError{paused}
	case !c.Deadline.IsZero() && time.Until(c.Deadline) <= paused:
		return &retry.PausedError{Left: paused}
	}
	return nil
}

// first returns the waiter who is next, or nil.
func (l *Line) first() *waitq.Waiter[*Call] {
	order := [...]Tier{Again, First, Lower}
	if l.queues[Again].Len() > 0 && l.config.Owner != nil && l.config.Owner.WantsFresh() {
		order = [...]Tier{First, Lower, Again}
	}
	for _, tier := range order {
		if w := l.queues[tier].Front(); w != nil {
			return w
		}
	}
	return nil
}

// opens returns when c could start if the limits had room.
func (l *Line) opens(c *Call) time.Duration {
	if l.config.Limits.Stopped {
		return arith.Never
	}
	if l.config.Owner == nil {
		return l.pausedUntil
	}
	at, _ := l.config.Owner.Opens(c)
	return max(at, l.pausedUntil)
}

// spaced returns when c may follow the last start.
func (l *Line) spaced(c *Call) time.Duration {
	if l.config.Owner == nil {
		return 0
	}
	return l.config.Owner.Spaced(c)
}

// Serve looks at the waiters again, and tells the Store any news. Call it after a change.
func (l *Line) Serve() {
	if l.Len() > 0 || l.news.any() || l.loop.Armed() {
		l.loop.Peek()
		l.loop.Serve()
	}
}

// fail ends a wait with an error.
func (l *Line) fail(w *waitq.Waiter[*Call], err error) {
	l.leave(w.Value)
	w.Wake(err)
}

// failEach fails every waiter for whom verdict returns an error.
func (l *Line) failEach(verdict func(*Call) error) {
	for i := range l.queues {
		for w := range l.queues[i].All() {
			if err := verdict(w.Value); err != nil {
				l.fail(w, err)
			}
		}
	}
}

func (l *Line) leave(c *Call) {
	c.Waited = l.Then() - c.arrived
	l.Return(c) // the last piece of a large cost: no more would fit in the bucket
}

// Pause lets nobody start for d, here or in the same Scope of the Store, unless a longer pause
// is under way. Call Serve afterwards.
func (l *Line) Pause(d time.Duration) {
	if l.pauseUntil(arith.Add(l.Now(), d)) && !l.closed {
		l.news.pause = true
	}
}

// Obey is Pause, for a pause that another Line tells the Store.
func (l *Line) Obey(d time.Duration) { l.pauseUntil(arith.Add(l.Now(), d)) }

// Paused returns what is left of the pause.
func (l *Line) Paused() time.Duration { return max(l.pausedUntil-l.Now(), 0) }

// pauseUntil reports whether it made the pause longer.
func (l *Line) pauseUntil(end time.Duration) bool {
	if end <= max(l.pausedUntil, l.Then()) {
		return false
	}
	l.pausedUntil = end
	l.loop.Restart()
	l.giveBack(len(l.stock))
	if l.firstGiveUp <= end { // or a thousand refusals would each look at a thousand waiters
		l.firstGiveUp = arith.Never
		l.failEach(func(c *Call) error {
			err := l.hopeless(c)
			if err == nil {
				l.firstGiveUp = min(l.firstGiveUp, c.giveUp)
			}
			return err
		})
	}
	return true
}

// SetLimits replaces the limits. Waiters keep their order, unless their Caller, which each must
// have, fails them.
func (l *Line) SetLimits(limits *Limits) {
	l.loop.Peek()
	l.loop.Restart()
	l.giveBack(len(l.stock))
	l.adopt(limits)
	l.demand, l.refusal.retry, l.news.rates = demand{}, 0, true
	l.failEach(func(c *Call) error { return c.Caller.Reprice() })
	l.Serve()
}

// Close fails waiting and later callers with ErrClosed, and sends the Store what it has yet to
// hear. Call Join afterwards.
func (l *Line) Close() {
	l.loop.Peek()
	l.failEach(func(*Call) error { return check.ErrClosed })
	l.giveBack(len(l.stock))
	l.closed, l.failure.retry = true, 0
	if l.trip.interrupt != nil {
		l.trip.interrupt()
	}
	l.loop.Serve()
}

// Join waits for the goroutines of a Line that is closed. Call it without the mutex.
func (l *Line) Join() {
	l.mu.Lock()
	for l.trip.out {
		l.awaitReply(context.Background())
	}
	l.mu.Unlock()
	l.loop.Join()
}
