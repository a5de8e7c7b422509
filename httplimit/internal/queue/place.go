package queue

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/container"
)

// Place is one request's place in a queue. The request waits for its Turn, asks the Store and
// Reports the answer, as often as it needs to. Then it must Leave.
type Place struct {
	set     *Set
	queue   *queue
	cost    int
	inLine  container.Node[*Place] // listed while it takes turns
	hasTurn bool
	turn    chan struct{}
}

// Turn returns a channel that receives when the request may ask the Store. One that will book
// its start needs no turn unless others are taking turns, since the Store keeps the order.
func (p *Place) Turn(willBook bool) <-chan struct{} {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	q := p.queue
	switch {
	case p.inLine.Listed():
	case willBook && q.line.Len() == 0:
		p.wake()
	default:
		p.inLine.Value = p
		q.line.Push(&p.inLine)
		q.cost += int64(p.cost)
		q.callNext()
	}
	return p.turn
}

func (p *Place) wake() {
	select {
	case p.turn <- struct{}{}:
	default:
	}
}

// LastBooked returns the latest start that a request of this queue has booked.
func (p *Place) LastBooked() time.Time {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	return p.queue.lastBooked
}

// ManyHangUp reports whether more than about one in ten of the queue's clients have lately hung up.
func (p *Place) ManyHangUp() bool {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	return p.queue.hangUps > 2*hangUpWeight
}

// Report ends the turn with the Store's answer. If that admits the request, it starts after wait.
// Otherwise it keeps its place in the line.
func (p *Place) Report(d sluice.Decision, wait time.Duration) {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	q := p.queue
	if d.Allowed {
		d.RetryAfter, d.ResetAfter = wait, d.ResetAfter+wait
		p.leaveLine()
		if start := time.Now().Add(wait); start.After(q.lastBooked) {
			q.lastBooked = start
		}
	}
	if d.Allowed || d.RetryAfter > 0 { // otherwise it was another rule that refused
		q.note(d, p.cost)
	}
	if p.hasTurn {
		q.spare = min(q.spare, d.Remaining)
	}
	p.endTurn()
}

// Leave gives up the place. hungUp says that the request's client did not wait for its answer.
func (p *Place) Leave(hungUp bool) {
	s, q := p.set, p.queue
	s.mu.Lock()
	defer s.mu.Unlock()
	if hungUp {
		q.hangUps = min(q.hangUps+hangUpWeight, 10*hangUpWeight)
	} else {
		q.hangUps = max(q.hangUps-1, 0)
	}
	p.leaveLine()
	p.endTurn()
	q.held--
	s.held--
	if q.held == 0 {
		delete(s.queues, q.id)
	}
}

func (p *Place) leaveLine() {
	if p.inLine.Listed() {
		p.inLine.Remove()
		p.queue.cost -= int64(p.cost)
	}
}

func (p *Place) endTurn() {
	if p.hasTurn {
		p.hasTurn = false
		p.queue.asking--
		p.queue.callNext()
	}
}
