// Package line is the one way to wait on a Store: callers queue in their own
// process, and the line asks the Store on their behalf.
//
// A Line decides who is next. Its Supply says when that caller's cost fits: for a
// Store it is a stock of calls that were charged a little ahead (stock.go), which
// one request at a time refills (order.go, trip.go). A Store that lacks the optional
// interface is made to look as if it had it (take.go).
//
// Everything is guarded by the owner's mutex, which the caller of each method but
// Join holds. An idle Line has no goroutine and no timer.
package line

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// ErrTooLate is the error of a Ticket that cannot start by its Latest.
var ErrTooLate = errors.New("line: too late")

// Config configures a Line.
type Config struct {
	Store  Store
	Key    string
	Limits []booking.Limit // with rates above 0; the Line keeps the slice
	Supply Supply          // in place of a Store
	Gate   Gate            // optional
	// FailFast gives a Store's error to every waiter at once. Otherwise each gets it
	// when the Store has failed for a minute of its wait.
	FailFast bool
}

// A Supply holds the counts that a Line waits for.
type Supply interface {
	// Offer says when t, which is first in line, fits. It may fail waiters.
	Offer(m pace.Moment, t *Ticket) Offer
	// Take charges t, which Offer has just found to fit, and sets its Receipt.
	Take(m pace.Moment, t *Ticket)
	// Rest hears that nobody can start for now. It returns when to call it again.
	Rest(m pace.Moment) time.Duration
	// Correct changes a charge.
	Correct(m pace.Moment, c booking.Correction)
	// Change replaces the limits.
	Change(m pace.Moment, limits []booking.Limit)
}

// Offer is a Supply's answer. A time that does not apply is arith.Never.
type Offer struct {
	Due    time.Duration // when the cost fits
	Least  time.Duration // if Due is not known yet, the soonest that it can be
	Chore  time.Duration // when to ask again, at the latest
	Limit  int           // the index of the limit that holds it up, or -1
	Repeat bool          // the Line may have changed: start over
}

// A Gate holds callers back for reasons of the owner's own.
type Gate interface {
	// Due returns when the next caller may start, and what holds it up until then.
	Due(now time.Duration) (at time.Duration, reason string)
	// Room returns the most callers that may start within span.
	Room(now, span time.Duration) int
	// Probe returns how long other processes should wait after the next caller starts, or 0.
	Probe() time.Duration
}

// Line is a line of callers who wait for the limits of one key.
type Line struct {
	mu     *sync.Mutex
	loop   admit.Line[*Ticket]
	queues [Lower - Again + 1]waitq.Queue[*Ticket] // by Tier
	limits []booking.Limit
	supply Supply
	stock  *stock // the supply, if there is a Store
	gate   Gate

	pausedUntil time.Duration
	deadline    time.Time // no waiter's is sooner; zero if none has one
	stopped     bool
	closed      bool

	obstacle Obstacle // of the first waiter
	holds    uint64   // how often something besides a round trip has held it up
}

// Init readies l for an owner that mu guards. The caller need not hold it.
func (l *Line) Init(mu *sync.Mutex, c Config) {
	l.mu = mu
	l.loop.Init(mu, (*callers)(l))
	if c.Supply == nil {
		l.stock = newStock(l, c)
		c.Supply = l.stock
	}
	l.supply, l.gate = c.Supply, c.Gate
	l.adopt(c.Limits)
}

func (l *Line) adopt(limits []booking.Limit) {
	l.limits = limits
	slowest := limits[0].Rate
	for _, lim := range limits {
		if arith.Faster(slowest, lim.Rate) {
			slowest = lim.Rate
		}
	}
	l.loop.SetRate(slowest)
}

// Now reads the clock.
func (l *Line) Now() time.Duration { return l.loop.Peek().Now }

// Len returns the number of waiters.
func (l *Line) Len() int { return l.queues[0].Len() + l.queues[1].Len() + l.queues[2].Len() }

// Busy reports whether the Line has waiters, or business with its Store.
func (l *Line) Busy() bool { return l.Len() > 0 || l.stock != nil && l.stock.busy() }

// Wait unlocks the mutex, and blocks until t has been charged and may start. It
// returns ctx's error as it is. The caller has checked that ctx is live, and that
// each cost is within its limit's quota.
func (l *Line) Wait(ctx context.Context, t *Ticket) error {
	m := l.loop.Read()
	t.ctx, t.arrived, t.holds = ctx, m.Now, l.holds
	err := l.reject(t, m.Now)
	if err == nil && !l.startAtOnce(t, m) {
		// Joining behind a waiter who is held up counts as being held up (see Ticket.Held).
		if ahead := l.first(); ahead != nil && ahead.Value.Tier <= t.Tier && l.obstacle.holds() {
			l.holds++
		}
		err = l.loop.Wait(ctx, &l.queues[t.Tier-Again], t)
	} else {
		l.mu.Unlock()
	}
	if err != nil && t.trip != nil {
		raise(<-t.trip) // a user's Store must be done with ctx
	}
	raise(err)
	return err
}

// startAtOnce spares the queue for a caller who need not wait, if there is no Store to ask.
func (l *Line) startAtOnce(t *Ticket, m pace.Moment) bool {
	if l.stock != nil || l.Len() > 0 || l.stopped || l.pausedUntil > m.Now {
		return false
	}
	if at, _ := l.gateDue(m.Now); at > m.Now || l.supply.Offer(m, t).Due > m.Now {
		return false
	}
	l.start(t, m)
	return true
}

func (l *Line) gateDue(now time.Duration) (at time.Duration, reason string) {
	if l.gate == nil {
		return now, ""
	}
	return l.gate.Due(now)
}

func (l *Line) start(t *Ticket, m pace.Moment) {
	l.take(t, m)
	t.Held, t.Waited = t.holds != l.holds, m.Now-t.arrived
	if t.Caller != nil {
		t.Caller.Start(m)
	}
}

func (l *Line) take(t *Ticket, m pace.Moment) {
	t.limits, t.taken = l.limits, t.Cost
	l.supply.Take(m, t)
}

// reject returns the error for a ticket that has no hope of starting, and otherwise
// notes its deadline.
func (l *Line) reject(t *Ticket, now time.Duration) error {
	if l.closed {
		return check.ErrClosed
	}
	if l.withinPause(t.Deadline, now) {
		t.Obstacle = Obstacle{Pause: l.pausedUntil - now}
		return context.DeadlineExceeded
	}
	if !t.Deadline.IsZero() && (l.deadline.IsZero() || t.Deadline.Before(l.deadline)) {
		l.deadline = t.Deadline
	}
	return nil
}

func (l *Line) withinPause(deadline time.Time, now time.Duration) bool {
	return l.pausedUntil > now && !deadline.IsZero() && time.Until(deadline) <= l.pausedUntil-now
}

func (l *Line) first() *waitq.Waiter[*Ticket] {
	for i := range l.queues {
		if w := l.queues[i].Front(); w != nil {
			return w
		}
	}
	return nil
}

// failEach fails every waiter for whom verdict returns an error.
func (l *Line) failEach(verdict func(*Ticket) error) {
	for i := range l.queues {
		for w := range l.queues[i].All() {
			if err := verdict(w.Value); err != nil {
				l.fail(w, err)
			}
		}
	}
}

func (l *Line) fail(w *waitq.Waiter[*Ticket], err error) {
	l.leave(w.Value)
	w.Wake(err)
}

// leave ends a wait that failed.
func (l *Line) leave(t *Ticket) {
	t.Waited = l.loop.Last().Now - t.arrived
	l.giveBack(t) // the last piece of a large cost: no more would fit in the bucket
}

// Serve looks at the waiters again. Call it when the Gate may have opened.
func (l *Line) Serve() {
	l.loop.Peek()
	l.loop.Serve()
}

// Recheck is Serve after a refund that did not go through the Line: it asks the Store again.
func (l *Line) Recheck() {
	if l.stock != nil {
		l.stock.refused.cost, l.stock.outdated = nil, true
	}
	l.Serve()
}

// Correct changes what t, which has started, was charged on its i-th limit, by n.
// Call Serve afterwards.
func (l *Line) Correct(t *Ticket, i int, n int64) {
	if n != 0 && !l.closed {
		l.supply.Correct(l.loop.Peek(), booking.Correction{Limit: t.limits[i], Receipt: t.Receipt, N: n})
	}
}

// Return gives back all that t was charged.
func (l *Line) Return(t *Ticket) {
	l.giveBack(t)
	l.Serve()
}

func (l *Line) giveBack(t *Ticket) {
	for i, n := range t.taken {
		l.Correct(t, i, -n)
	}
	t.taken = nil
}

// Pause lets nobody start for d, here or on the same Store and key, unless a longer
// pause is under way.
func (l *Line) Pause(d time.Duration) {
	if l.closed {
		return
	}
	until := arith.Add(l.Now(), d)
	if longer := l.pauseUntil(until); longer && l.stock != nil {
		l.stock.sharePause(until)
	}
	l.loop.Serve()
}

// pauseUntil reports whether it made the pause longer.
func (l *Line) pauseUntil(until time.Duration) bool {
	now := l.loop.Last().Now
	if until <= max(l.pausedUntil, now) {
		return false
	}
	l.pausedUntil = until
	l.loop.Restart()
	if l.withinPause(l.deadline, now) {
		l.deadline = time.Time{}
		l.failEach(func(t *Ticket) error { return l.reject(t, now) })
	}
	return true
}

// Paused returns what is left of the pause.
func (l *Line) Paused() time.Duration { return max(l.pausedUntil-l.Now(), 0) }

// Stop lets nobody start until the next SetLimits.
func (l *Line) Stop() {
	l.stopped = true
	l.Serve()
}

// SetLimits replaces the limits. Waiters keep their order, unless their Caller, which
// each must have, fails them.
func (l *Line) SetLimits(limits []booking.Limit) {
	m := l.loop.Peek()
	if l.stopped || !slices.Equal(limits, l.limits) {
		l.stopped = false
		l.supply.Change(m, limits)
		l.adopt(limits)
		l.loop.Restart()
	}
	l.failEach(func(t *Ticket) error { return t.Caller.Reprice() })
	l.loop.Serve()
}

// Close fails waiting and later callers with ErrClosed, and tells the Store what it
// has yet to hear.
func (l *Line) Close() {
	l.loop.Peek()
	l.failEach(func(*Ticket) error { return check.ErrClosed })
	l.closed = true
	if l.stock != nil {
		l.stock.close()
	}
	l.loop.Serve()
}

// Join waits for the goroutines of a Line that is closed. Call it without the mutex.
func (l *Line) Join() {
	if l.stock != nil {
		l.stock.trips.Wait()
	}
	l.loop.Join()
}
