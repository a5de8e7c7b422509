package line

import (
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// callers is a Line as an admit.Callers, whose methods are not for the Line's owner.
type callers Line

// Next implements admit.Callers. It runs after every change, and makes all of the Line's moves.
func (cs *callers) Next(pace.Moment) admit.Choice[waitq.Waiter[*Call]] {
	l := (*Line)(cs)
	for {
		m := l.loop.Last() // asking the Store moves it on
		l.giveBack(l.stock.countStale(m.Now))
		w := l.first()
		if w == nil {
			again, answered := l.ask(m, nil, l.pausedUntil)
			if answered {
				continue
			}
			return l.sleep(arith.Never, again)
		}

		c := w.Value
		opens, stocked := l.opens(c), l.stock.covers(c)
		due := max(opens, stocked, l.spaced(c))
		if due <= m.Now {
			if l.mayStart(w, m) {
				return admit.Ready(w)
			}
			continue
		}
		if stocked == arith.Never && !l.trip.out {
			l.giveBack(len(l.stock)) // in the request that books the call afresh
		}
		if stocked == arith.Never && l.refusal.standsFor(c) && c.tooLate(l.refusal.soonest) {
			l.fail(w, &LateError{l.refusal.soonest - m.Now})
			continue
		}
		again, answered := l.ask(m, c, opens)
		if answered {
			continue
		}
		if opens > m.Now || stocked != arith.Never || l.refusal.standsFor(c) {
			l.heldUp++
		}
		return l.sleep(due, again)
	}
}

// mayStart is asked of the first waiter when its time has come. If it returns false, it has
// instead failed that waiter, or taken one piece of its cost.
func (l *Line) mayStart(w *waitq.Waiter[*Call], m pace.Moment) bool {
	c := w.Value
	if c.More > 0 {
		l.draw(c)
		c.Cost = []int64{min(c.Cost[0], c.More)}
		c.More -= c.Cost[0]
		return false
	}
	if l.config.Owner != nil && l.Len() > 1 {
		if err := l.config.Owner.Doom(c, m.Now-c.arrived); err != nil {
			l.fail(w, err)
			return false
		}
	}
	return true
}

// sleep returns the Choice that starts nobody before due, and comes back to ask the Store again.
func (l *Line) sleep(due, askAgain time.Duration) admit.Choice[waitq.Waiter[*Call]] {
	if len(l.stock) > 0 {
		askAgain = min(askAgain, l.stock[0].stale)
	}
	return admit.Choice[waitq.Waiter[*Call]]{Due: due, Recheck: askAgain}
}

// Grant implements admit.Callers.
func (cs *callers) Grant(call **Call, m pace.Moment) {
	l, c := (*Line)(cs), *call
	l.draw(c)
	l.demand.add(c, m.Now)
	l.start(c, m)
}

func (l *Line) start(c *Call, m pace.Moment) {
	c.Waited, c.Held = m.Now-c.arrived, c.heldUp != l.heldUp
	l.keepInFlight(c, m.Now)
	if c.Caller != nil {
		c.Caller.Start(m)
	}
}

// GaveUp implements admit.Callers.
func (cs *callers) GaveUp(c *Call, m pace.Moment) {
	l := (*Line)(cs)
	c.Obstacle = &Obstacle{
		Pause: max(l.pausedUntil-m.Now, 0), Stopped: l.config.Limits.Stopped, Failure: l.failure.err,
		Limit: l.trip.tightest, Asking: l.trip.out,
	}
	if l.config.Owner != nil {
		if at, reason := l.config.Owner.Opens(c); at > m.Now {
			c.Obstacle.Owner = reason
		}
	}
	l.leave(c)
}
