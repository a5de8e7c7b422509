package line

import (
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// callers is a Line as the admission loop sees it.
type callers Line

type choice = admit.Choice[waitq.Waiter[*Ticket]]

// Next implements admit.Callers.
func (c *callers) Next(m pace.Moment) choice {
	for {
		if next, ok := (*Line)(c).choose(m); ok {
			if c.obstacle.holds() {
				c.holds++
			}
			return next
		}
	}
}

// Grant implements admit.Callers.
func (c *callers) Grant(t **Ticket, m pace.Moment) { (*Line)(c).start(*t, m) }

// GaveUp implements admit.Callers.
func (c *callers) GaveUp(t *Ticket, m pace.Moment) {
	t.Obstacle = c.obstacle
	if t.Obstacle.Pause > 0 {
		t.Obstacle.Pause = max(c.pausedUntil-m.Now, 1)
	}
	if c.stock != nil {
		t.Obstacle.Failure = c.stock.outage.err
		c.stock.gaveUp(t)
	}
	(*Line)(c).leave(t)
}

// choose looks at the first waiter. It returns false if it has to be asked again.
func (l *Line) choose(m pace.Moment) (_ choice, ok bool) {
	l.obstacle = Obstacle{Pause: max(l.pausedUntil-m.Now, 0), Stopped: l.stopped}
	w := l.first()
	if w == nil || l.stopped {
		return l.rest(m, arith.Never), true
	}
	t := w.Value
	if l.obstacle.Pause > 0 {
		return l.rest(m, l.pausedUntil), !l.turnAway(w, l.pausedUntil, m.Now)
	}

	// The Store is asked a round trip before the Gate opens, so as not to add to that wait.
	opens, reason := l.gateDue(m.Now)
	if opens > m.Now {
		l.obstacle.Gate = reason
		if l.stock == nil {
			return choice{Due: opens, Chore: arith.Never}, true
		}
		if ask := opens - l.stock.lead(m); ask > m.Now {
			next := l.rest(m, ask)
			next.Due = opens
			return next, true
		}
	}

	o := l.supply.Offer(m, t)
	switch due := max(o.Due, opens); {
	case o.Repeat:
		return choice{}, false
	case due > m.Now:
		if o.Limit >= 0 && o.Due > m.Now {
			l.obstacle.Limit = &l.limits[o.Limit]
		}
		return choice{Due: due, Chore: o.Chore}, !l.turnAway(w, o.Least, m.Now)
	case t.More > 0: // take this piece of a large cost, and go on with the next
		l.take(t, m)
		if t.More < t.Cost[0] {
			t.Cost = []int64{t.More}
		}
		t.More -= t.Cost[0]
		return choice{}, false
	}
	return admit.Ready(w), true
}

// rest returns the choice of a Line on which nobody starts before the given time.
func (l *Line) rest(m pace.Moment, until time.Duration) choice {
	return choice{Due: arith.Never, Chore: min(until, l.supply.Rest(m))}
}

// turnAway fails w, and returns true, if the soonest that it can start is past its Latest.
func (l *Line) turnAway(w *waitq.Waiter[*Ticket], soonest, now time.Duration) bool {
	t := w.Value
	if t.Latest.IsZero() || soonest <= now || soonest-now <= time.Until(t.Latest) {
		return false
	}
	if l.stock != nil {
		t.Count = l.stock.count(now)
	}
	t.Count.Remaining, t.Count.Wait = min(t.Count.Remaining, t.Cost[0]-1), soonest-now
	l.fail(w, ErrTooLate)
	return true
}
