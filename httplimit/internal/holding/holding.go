// Package holding lines held requests up by the count that they wait for. It keeps
// a line.Line for each such count, and adds what a server needs: bounds on the
// number held, a forecast that refuses the hopeless at once, and a way to move a
// whole line, in order, when the rules change or the Store fails.
package holding

import (
	"container/list"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/line"
)

// The most requests held in one line, and in all.
const (
	maxLine = 1024
	maxHeld = 10_000
)

// Lines are the held requests of one Middleware.
type Lines struct {
	store booking.Found // zero unless a line may charge the Store itself
	alone bool          // nobody else uses the Store

	mu     sync.Mutex // guards every queue and Place too
	queues map[id]*queue
	held   int
	closed bool
	ending sync.WaitGroup // lines that may have something left to tell the Store
}

// id includes the limit, so that a request with a looser one, from LimitFor, does
// not wait behind those with a tighter one.
type id struct {
	key   string
	limit sluice.Limit
}

// queue is the line for one id. It lasts while it has members.
type queue struct {
	id
	line    line.Line
	turns   *turns    // nil if the line charges the Store itself
	members list.List // of *Place, in the order they came
	cost    int64     // of them all
	opened  time.Time
	ended   bool // it is not in the map, and its members are moving out

	// For forecasts:
	last    sluice.Decision // what the Store last told a member
	at      time.Time       // when it did
	covered int64           // the cost that fits once last.RetryAfter has passed
}

// New returns Lines for requests that are counted in store. alone says that
// nobody else uses it.
func New(store sluice.Store, alone bool) *Lines {
	ls := &Lines{alone: alone, queues: map[id]*queue{}}
	if found := booking.Of(store); !found.Wrapped {
		ls.store = found
	}
	return ls
}

// Forecast returns the refusal that c would get at the back of its line, if it has one.
func (ls *Lines) Forecast(c sluice.Claim) (_ sluice.Decision, ok bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if q := ls.queues[id{c.Key, c.Limit}]; q != nil {
		return q.forecast(c.N), true
	}
	return sluice.Decision{}, false
}

// Refunded wakes the line for c, whose count has just been given a charge back.
func (ls *Lines) Refunded(c sluice.Claim) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if q := ls.queues[id{c.Key, c.Limit}]; q != nil {
		if q.turns != nil {
			q.turns.refunded()
		}
		q.line.Recheck()
	}
}

// Restart ends every line. Their members get [Moved].
func (ls *Lines) Restart() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, q := range ls.queues {
		ls.end(q)
	}
}

// Close is like Restart, but opens no more lines, and joins their goroutines.
func (ls *Lines) Close() {
	ls.mu.Lock()
	ls.closed = true
	ls.mu.Unlock()
	ls.Restart()
	ls.ending.Wait()
}

func (ls *Lines) open(w *Want) *queue {
	q := &queue{id: id{w.Key, w.Limit}, opened: time.Now()}
	if w.Refusal.RetryAfter > 0 {
		q.note(w.Refusal, w.N)
	} else { // nothing is known, so assume the best
		q.note(sluice.Decision{Allowed: true, Remaining: w.Limit.Quota()}, w.N)
	}
	limit := booking.LimitOf(w.Limit)
	limit.Rate.N = max(limit.Rate.N, 1) // a Line takes no rate of 0
	config := line.Config{Store: line.Booked(ls.store), Key: w.Key, Limits: []booking.Limit{limit}, FailFast: true}
	if !ls.books(w.Limit.Rate, w.StoreFailed) {
		q.turns = &turns{refundable: w.Refundable}
		config.Supply = q.turns
	}
	q.line.Init(&ls.mu, config)
	if q.turns != nil {
		q.turns.refused(q.line.Now(), w.Refusal.RetryAfter)
	}
	ls.queues[q.id] = q
	return q
}

// books reports whether a line for this rate is to charge the Store itself, rather than
// give out turns. That keeps the order among processes and loses nothing to late timers,
// but wakes every second to renew its place. So it is not done for a rate below 1/s on a
// Store that nobody else uses, which gains nothing by it.
func (ls *Lines) books(rate sluice.Rate, storeFailed bool) bool {
	return ls.store.Store != nil && !storeFailed && rate.N > 0 && (!ls.alone || rate.Per/time.Duration(rate.N) <= time.Second)
}

func (ls *Lines) end(q *queue) {
	if !q.ended {
		q.ended = true
		delete(ls.queues, q.id)
		q.line.Close()
		ls.ending.Go(q.line.Join)
	}
}

// note records what the Store has told a member whose cost is n.
func (q *queue) note(d sluice.Decision, n int) {
	q.last, q.at, q.covered = d, time.Now(), int64(n)
	if d.Allowed {
		q.covered = int64(d.Remaining)
	}
}

// forecast returns the refusal that a cost of n would get at the back of the line.
// The wait is exact for a token bucket, and for a window the least that it can be.
func (q *queue) forecast(n int) sluice.Decision {
	var behind time.Duration
	switch l, cost := booking.LimitOf(q.limit), q.cost+int64(n); {
	case l.Rate.N == 0: // the Store's refusal holds for all alike
	case l.Algorithm == booking.TokenBucket:
		behind = l.Refill(max(cost-q.covered, 0))
	default: // the whole windows that are filled ahead of it
		behind = l.Refill((cost - 1) / l.Quota() * l.Quota())
	}
	shift := func(d time.Duration) time.Duration {
		return max(arith.Add(d, behind)-time.Since(q.at), 1)
	}
	return sluice.Decision{RetryAfter: shift(q.last.RetryAfter), ResetAfter: shift(q.last.ResetAfter)}
}
