package holding

import (
	"container/list"
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/line"
)

// Want is what a request waits for.
type Want struct {
	sluice.Claim
	Refusal     sluice.Decision // the last; zero if the Store has not been asked
	Latest      time.Time
	Refundable  bool            // quota may come back sooner than a refusal says
	StoreFailed bool            // the last time that it was asked
	Outdated    <-chan struct{} // closed before the Restart for new rules
	Placed      func()          // called, under the lock, as the wait begins
}

// Outcome is how a wait ended.
type Outcome int

// The outcomes.
const (
	Refused Outcome = iota // there is no room, or the claim cannot fit by Latest
	Charged                // the claim is charged; Return gives it back
	Try                    // ask the Store, and Report what it says
	Moved                  // the line has ended; wait again at once, to keep the order
)

// Place is one request's place in a line. It is kept from one Wait to the next, and
// given up with Leave.
type Place struct {
	lines   *Lines
	queue   *queue // nil: it is in none
	member  *list.Element
	cost    int
	ticket  *line.Ticket
	hasTurn bool
	first   chan struct{} // closed when it is the first member of a queue that has ended
}

// Place returns a Place that is in no line yet.
func (ls *Lines) Place() *Place { return &Place{lines: ls} }

// Wait waits for w, behind all who came for the same count before. The Decision
// goes with Refused and Charged. The error is ctx's or, with Moved, the Store's.
func (p *Place) Wait(ctx context.Context, w *Want) (Outcome, sluice.Decision, error) {
	ls := p.lines
	ls.mu.Lock()
	if outcome, refusal, ok := p.enter(w); !ok {
		ls.mu.Unlock()
		return outcome, refusal, nil
	}
	w.Placed()
	// A line tells only its first member that it is too late. One further back stops
	// waiting at its deadline, and asks the Store itself one last time.
	bounded, cancel := context.WithDeadline(ctx, w.Latest.Add(time.Millisecond))
	defer cancel()
	q, t := p.queue, p.ticket
	err := q.line.Wait(bounded, t)

	ls.mu.Lock()
	defer ls.mu.Unlock()
	d := sluice.Decision{Allowed: err == nil, Remaining: int(t.Count.Remaining), ResetAfter: t.Count.ResetAfter}
	switch {
	case err == nil && q.turns != nil:
		p.hasTurn = true
		return Try, d, nil
	case err == nil:
		q.note(d, p.cost)
		q.cost, p.cost = q.cost-int64(p.cost), 0
		return Charged, d, nil
	case ctx.Err() != nil:
		return Refused, d, ctx.Err()
	case errors.Is(err, line.ErrTooLate):
		d.RetryAfter, d.ResetAfter = t.Count.Wait, max(d.ResetAfter, t.Count.Wait)
		return Refused, d, nil
	case bounded.Err() != nil:
		return Try, d, nil
	case q.ended && errors.Is(err, sluice.ErrClosed):
		err = nil
	}
	// The members move out one at a time, from the front, so that they keep their order.
	ls.end(q)
	if q.members.Front() != p.member {
		first := make(chan struct{})
		p.first = first
		ls.mu.Unlock()
		select {
		case <-first:
		case <-bounded.Done():
		}
		ls.mu.Lock()
	}
	return Moved, d, err
}

// enter makes p a member of w's line, with a fresh ticket, or says why not.
func (p *Place) enter(w *Want) (_ Outcome, refusal sluice.Decision, ok bool) {
	ls := p.lines
	select {
	case <-w.Outdated:
		return Moved, refusal, false
	default:
	}
	if ls.closed {
		return Moved, refusal, false
	}
	p.ticket = &line.Ticket{Cost: []int64{int64(w.N)}, Latest: w.Latest}
	q := ls.queues[id{w.Key, w.Limit}]
	if p.hasTurn && p.queue == q { // it tried too early, and stays in front
		p.hasTurn, p.ticket.Tier = false, line.Again
		q.turns.out--
		return 0, refusal, true
	}

	p.leave()
	q, refusal = ls.queues[id{w.Key, w.Limit}], w.Refusal // leaving may have ended the line
	if q != nil {
		refusal = q.forecast(w.N)
	}
	if refusal.RetryAfter > time.Until(w.Latest) || q != nil && q.members.Len() == maxLine || ls.held == maxHeld {
		refusal.RetryAfter = max(refusal.RetryAfter, 1)
		return Refused, refusal, false
	}
	if q == nil {
		q = ls.open(w)
	}
	p.queue, p.member, p.cost = q, q.members.PushBack(p), w.N
	q.cost += int64(w.N)
	ls.held++
	return 0, refusal, true
}

// Report passes on the answer to a Try. storeFailed says that it came from memory.
func (p *Place) Report(d sluice.Decision, storeFailed bool) {
	ls, q := p.lines, p.queue
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if !p.hasTurn {
		return
	}
	if d.Allowed || d.RetryAfter > 0 {
		q.note(d, p.cost)
	}
	q.turns.hear(q.line.Now(), d)
	// If the Store is back, move to a line that charges it, though not more than once a second.
	if ls.books(q.limit.Rate, storeFailed) && time.Since(q.opened) > time.Second {
		ls.end(q)
	}
}

// Tab returns the means to refund what was Charged, as its first entry.
func (p *Place) Tab() *booking.Tab {
	charge := booking.Charge{Key: p.queue.key, Limit: booking.LimitOf(p.queue.limit), Receipt: p.ticket.Receipt, N: p.ticket.Cost[0]}
	return &booking.Tab{Store: p.lines.store.Store, Charges: []booking.Charge{charge}}
}

// Return gives back what was Charged, for the next in line to have.
func (p *Place) Return(ctx context.Context) error {
	p.lines.mu.Lock()
	ended := p.queue.ended
	if !ended {
		p.queue.line.Return(p.ticket)
	}
	p.lines.mu.Unlock()
	if ended {
		return p.Tab().Refund(context.WithoutCancel(ctx), 0)
	}
	return nil
}

// Leave gives up the place.
func (p *Place) Leave() {
	p.lines.mu.Lock()
	defer p.lines.mu.Unlock()
	p.leave()
}

func (p *Place) leave() {
	q := p.queue
	if q == nil {
		return
	}
	q.members.Remove(p.member)
	q.cost -= int64(p.cost)
	p.lines.held--
	if p.hasTurn {
		q.turns.out--
		q.line.Serve()
	}
	if front := q.members.Front(); front == nil {
		p.lines.end(q)
	} else if next := front.Value.(*Place); next.first != nil {
		close(next.first)
		next.first = nil
	}
	p.queue, p.hasTurn, p.first = nil, false, nil
}
