package line

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

const (
	// poll is the longest between two requests of a waiter, so that other processes' refunds reach it.
	poll = time.Second
	// soon is the shortest.
	soon = pace.MaxLate / 4
)

// refusal is what the Line remembers of a request that booked nothing.
type refusal struct {
	ticket time.Duration // 0 if the Store holds no room for the Line
	tier   int

	cost     []int64 // of the call that was refused
	headroom float64
	retry    time.Duration // when to ask again for such a call; 0 if the refusal no longer stands
	soonest  time.Duration // before which it is known not to fit

	count reserve.ID    // the one that it waits for, in a Family
	worth time.Duration // how long that count takes to earn the cost; 0 if there is no such count
}

// standsFor reports whether the Store would only say the same of c.
func (r *refusal) standsFor(c *Call) bool {
	return r.retry != 0 && r.tier == int(max(c.Tier, First)) && r.headroom == c.Headroom && slices.Equal(r.cost, c.Cost)
}

// compare orders refusals by tier and ticket.
func (r *refusal) compare(other *refusal) int {
	return cmp.Or(cmp.Compare(r.tier, other.tier), cmp.Compare(r.ticket, other.ticket))
}

// forgetRefusal follows a change that may have made room, such as a refund. No refusal from before it
// stands, even one that has yet to arrive.
func (l *Line) forgetRefusal() { l.refusal.retry, l.trip.outdated = 0, true }

// ticketFor returns the ticket to show in a request. A Line has one at a time, so each urgent call would
// send a Lower one to the back, and a large one would never start. So that one's is worked out from its wait.
func (l *Line) ticketFor(first *Call, now time.Duration) time.Duration {
	switch tier := l.trip.req.Waiter.Tier; {
	case tier == l.refusal.tier:
		return l.refusal.ticket
	case tier == int(Lower) && first != nil && l.trip.reply.Now != 0:
		return now + l.trip.skew - first.waitedBy(now)
	}
	return 0
}

// longestSilence is the longest that a waiter goes without asking. A private Store has no news that
// the Family does not hear, and a user's Store has no refunds.
func (l *Line) longestSilence() time.Duration {
	if kind := l.config.Store.Kind; kind == Private || kind == Users {
		return 24 * time.Hour
	}
	return poll
}

// noteRefusal follows each reply. current says that the request's limits still apply.
func (l *Line) noteRefusal(now time.Duration, current bool) {
	t, r := &l.trip, &l.refusal
	defer l.config.Family.update(l, *r)
	*r = refusal{}
	if len(t.req.Calls) == 0 || len(t.reply.Starts) > 0 {
		return
	}
	r.ticket, r.tier = cmp.Or(t.req.Waiter.Ticket, t.reply.Now), t.req.Waiter.Tier
	if !current {
		return
	}
	call, wait := t.req.Calls[0], t.limits.KnownWait(&t.reply)
	r.cost, r.soonest = call.Cost, arith.Add(now, wait)
	if !call.Urgent {
		r.headroom = t.headroom
	}
	if !t.outdated {
		r.retry = now + l.retryIn(wait, t.reply.Now-r.ticket)
	}
	if t.tightest >= 0 {
		limit := &t.limits.List[t.tightest]
		r.count, r.worth = limit.ID(), max(limit.Refill(call.Cost[t.tightest]), 1)
	}
}

// retryIn returns when to ask again for a call that must wait so long, and has waited so long already.
func (l *Line) retryIn(wait, waited time.Duration) time.Duration {
	kind, least := l.config.Store.Kind, soon
	switch {
	case kind == Users: // it books nothing ahead
		return min(max(wait, 1), l.longestSilence())
	case l.trip.reply.Behind && !l.heldByOwnLimit():
		// It must ask in order to take over the hold, and nobody knows how many are ahead. But a crowd
		// that asks ever less often asks only a few times for each grant, however large it is, and
		// somebody in it is always about to ask.
		half := max(waited/2, soon)
		return min(half-rand.N(half/2), poll)
	case l.awaitsSlot() && kind == Private:
		least = Lease // the Family hears when a call ends
	case l.awaitsSlot():
		least = min(max(waited/8, soon), poll/10)
	}
	// Come back when the call is well within the next request's MaxWait.
	return min(max(wait-3*l.span()/2, least), l.longestSilence())
}

// heldByOwnLimit reports whether a child's longest wait, in the latest reply, was not for its eldest ancestor's
// limits. It could take over no hold on those, so it gains nothing by asking early.
func (l *Line) heldByOwnLimit() bool {
	limits, i := l.config.Limits.List, l.trip.tightest
	return i >= 0 && limits[i].Level < limits[len(limits)-1].Level
}

// awaitsSlot reports whether the latest reply had too many calls in flight.
func (l *Line) awaitsSlot() bool {
	for i, count := range l.trip.reply.Counts {
		if count.Wait > 0 && l.config.Limits.Roles[i] == InFlight {
			return true
		}
	}
	return false
}
