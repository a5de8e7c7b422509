// Package admit is the one admission loop: choose the next waiter, charge its
// cost, start that same waiter, and when nobody fits, sleep until somebody will.
//
// Who is next and what fits is its owner's business. The loop has the clock, the
// alarm and the rule for late timers. It owns no goroutine, and everything in it is
// guarded by the owner's mutex.
package admit

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

// Order holds waiters of type W, and the limits that they wait for.
type Order[W any] interface {
	// Next says who may start now. It charges nothing, and may be asked again.
	Next(m pace.Moment) Choice[W]
	// Start charges and starts the waiter that Next just chose. It returns false
	// if it has instead woken a goroutine that will call Serve and do so itself.
	Start(w *W, m pace.Moment) bool
}

// Choice is the answer of Next. The loop asks again at the earlier of its two times, which differ
// in what a late alarm means: tokens that come due after Due are made up for, and a Recheck, such as
// a waiter's deadline, earns nothing. A time that does not apply is arith.Never.
type Choice[W any] struct {
	Waiter  *W            // nil if nobody may start now
	Due     time.Duration // when somebody will fit
	Recheck time.Duration // when to ask again for any other reason
}

// Nobody returns the Choice that starts nobody before due.
func Nobody[W any](due time.Duration) Choice[W] { return Choice[W]{Due: due, Recheck: arith.Never} }

// Ready returns the Choice that starts w now.
func Ready[W any](w *W) Choice[W] { return Choice[W]{w, arith.Never, arith.Never} }

// Loop serves an Order. Its times count from the Unix epoch.
type Loop[W any] struct {
	pace.Clock
	alarm pace.Alarm
	order Order[W]
}

// Init readies l. When the alarm rings, ring must lock the owner, Read the clock
// and call Serve.
func (l *Loop[W]) Init(order Order[W], ring func()) {
	l.Clock, l.alarm, l.order = pace.NewClock(pace.Unix()), pace.NewAlarmFunc(ring), order
}

// Serve starts waiters for as long as they fit at the clock's last reading, and
// sets the alarm for the next. Call it after any change to the waiters or limits.
func (l *Loop[W]) Serve() {
	for {
		c := l.order.Next(l.Last())
		if c.Waiter != nil && l.order.Start(c.Waiter, l.Last()) {
			continue
		}
		m, due := l.Last(), c.Due
		if c.Waiter != nil {
			// The waiter was woken on time. If the scheduler runs it late, that must not cost it tokens.
			due = m.Now
		}
		l.Expect(due)
		l.alarm.Batch(m, min(c.Due, c.Recheck))
		return
	}
}

// ServeSoon has the alarm ring at once, for an owner who cannot call Serve now.
func (l *Loop[W]) ServeSoon() {
	now := l.Now()
	l.alarm.Set(now, now)
}

// Armed reports whether the alarm is set.
func (l *Loop[W]) Armed() bool { return l.alarm.At() != arith.Never }

// Join waits for an alarm that is ringing. Call it without the mutex, once Serve has
// found nothing to wait for and never will again.
func (l *Loop[W]) Join() { l.alarm.Join() }
