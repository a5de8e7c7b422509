// Package queue keeps held requests by the count that they wait for. It bounds their number,
// gives turns in arrival order to those that have no start booked, and forecasts a newcomer's
// wait, so that the hopeless are refused at once.
package queue

import (
	"math"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/container"
	"github.com/sluice/sluice/internal/limit"
)

// The most requests held in one queue, and in all.
const (
	maxInQueue = 1024
	maxInAll   = 10_000
)

// Set is the queues of one Middleware. The zero Set is empty.
type Set struct {
	mu     sync.Mutex // guards every queue and Place too
	queues map[id]*queue
	held   int
}

// id includes the limit, so that a request with a looser one, from LimitFor, does
// not wait behind those with a tighter one.
type id struct {
	key   string
	limit sluice.Limit
}

// A queue lasts while a request has a Place in it.
type queue struct {
	id
	held       int
	lastBooked time.Time // the latest start that any of them has booked
	hangUps    int       // a score: each client who hangs up adds hangUpWeight, and each who stays takes off 1

	line container.List[*Place] // those that take turns, in the order that they came
	cost int64                  // of those

	// Turns go in rounds: the first in line, and as many more as the quota left after the last
	// round covers. One at a time, a line would move no faster than round trips to the Store.
	asking int // the turns of this round that have not ended
	spare  int // the least quota that the Store has reported in this round, or unknown

	// For forecasts:
	last    sluice.Decision // what the Store last told one of them
	at      time.Time       // when it did
	covered int64           // the cost that fits once last.RetryAfter has passed
}

const (
	unknown      = math.MaxInt
	hangUpWeight = 10
)

// Behind returns the refusal that c would get at the back of its queue, if it must go there
// without asking. It need not if all those held are booked, and the Store knows of that.
func (s *Set) Behind(c sluice.Claim, storeKnows bool) (_ sluice.Decision, behind bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[id{c.Key, c.Limit}]
	if q == nil || storeKnows && q.line.Len() == 0 {
		return sluice.Decision{}, false
	}
	return q.forecast(c.N), true
}

// Join returns a Place for a claim that was refused. It returns nil and the final refusal if
// there is no room, or if those ahead will take longer than patience.
func (s *Set) Join(c sluice.Claim, refusal sluice.Decision, patience time.Duration) (*Place, sluice.Decision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[id{c.Key, c.Limit}]
	if q == nil {
		q = &queue{id: id{c.Key, c.Limit}, spare: unknown}
		q.note(refusal, c.N)
	} else if q.line.Len() > 0 {
		if forecast := q.forecast(c.N); forecast.RetryAfter > patience {
			return nil, forecast
		}
	}
	if q.held == maxInQueue || s.held == maxInAll {
		return nil, refusal
	}
	if s.queues == nil {
		s.queues = map[id]*queue{}
	}
	s.queues[q.id] = q
	q.held++
	s.held++
	return &Place{set: s, queue: q, cost: c.N, turn: make(chan struct{}, 1)}, refusal
}

// callNext begins a round, if the last has ended.
func (q *queue) callNext() {
	if q.asking > 0 {
		return
	}
	spare := q.spare
	if spare == unknown {
		spare = 0
	}
	q.spare = unknown
	for p := range q.line.All {
		if q.asking > 0 && p.cost > spare {
			return
		}
		spare -= p.cost
		q.asking++
		p.hasTurn = true
		p.wake()
	}
}

// note records what the Store has told a request whose cost is n.
func (q *queue) note(d sluice.Decision, n int) {
	q.last, q.at, q.covered = d, time.Now(), int64(n)
	if d.Allowed {
		q.covered = int64(d.Remaining)
	}
}

// forecast returns the refusal that a cost of n would get at the back of the line.
// The wait is exact for a token bucket, and for a window the least that it can be.
func (q *queue) forecast(n int) sluice.Decision {
	l, cost := limit.Convert(q.key, &q.limit), q.cost+int64(n)
	ahead := max(cost-q.covered, 0)
	if q.limit.Algorithm != sluice.TokenBucket {
		ahead = (cost - 1) / l.Quota * l.Quota // the whole windows that are filled before it
	}
	shift := func(d time.Duration) time.Duration {
		return max(arith.Add(d, l.Refill(ahead))-time.Since(q.at), 1)
	}
	return sluice.Decision{RetryAfter: shift(q.last.RetryAfter), ResetAfter: shift(q.last.ResetAfter)}
}
