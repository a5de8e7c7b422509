package admit

import (
	"context"
	"sync"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
)

// Callers is the owner of a Blocking loop. It keeps its blocked callers, each with a request
// of type R, in one or more waitq.Queues.
type Callers[R any] interface {
	// Next says who may go now. It charges nothing, but may wake a caller with an error.
	Next(m pace.Moment) Choice[waitq.Waiter[R]]
	// Grant charges the request that Next just chose. The loop then wakes its caller.
	Grant(request *R, m pace.Moment)
	// GaveUp hears of a caller that has left its queue because its context ended.
	GaveUp(request R, m pace.Moment)
}

// Blocking is a Loop whose waiters are goroutines, blocked in Wait.
//
// On a busy machine a goroutine may run long after it is woken. If the alarm went
// on granting meanwhile, 25 callers granted 5 ms apart could all start in the same
// millisecond. So the alarm only nudges the first, who charges itself when it runs
// and then nudges the next. Above one token a pace.Tick, tokens come in batches
// anyway, and all are granted at once.
type Blocking[R any] struct {
	Loop[waitq.Waiter[R]]
	mu      *sync.Mutex
	callers Callers[R]
	waiters waitq.Pool[R]
	batched bool             // the rate is above one token a pace.Tick
	running *waitq.Waiter[R] // the nudged caller, while it serves the loop
}

// Init readies l for an owner that mu guards.
func (l *Blocking[R]) Init(mu *sync.Mutex, callers Callers[R]) {
	l.mu, l.callers = mu, callers
	l.Loop.Init(l, func() {
		mu.Lock()
		defer mu.Unlock()
		l.Read()
		l.Serve()
	})
}

// SetRate tells the loop how fast callers go at most.
func (l *Blocking[R]) SetRate(r arith.Rate) {
	l.Clock.SetRate(r)
	l.batched = arith.Faster(r, arith.Rate{N: 1, Per: pace.Tick})
}

// Next implements Order.
func (l *Blocking[R]) Next(m pace.Moment) Choice[waitq.Waiter[R]] { return l.callers.Next(m) }

// Start implements Order.
func (l *Blocking[R]) Start(w *waitq.Waiter[R], m pace.Moment) bool {
	// Late is above 0 when a real timer, and not the waiter's own call, has brought us here.
	if m.Late > 0 && !l.batched && w != l.running {
		w.Nudge()
		return false
	}
	l.callers.Grant(&w.Value, m)
	w.Wake(nil)
	return true
}

// Wait puts a caller at the back of q, unlocks the mutex, and blocks until the
// caller is granted, is woken with an error, or ctx ends. Read the clock first.
func (l *Blocking[R]) Wait(ctx context.Context, q *waitq.Queue[R], request R) error {
	w := l.waiters.Join(q, request)
	for {
		l.running = w
		l.Serve()
		l.running = nil
		err := l.waiters.Wait(ctx, l.mu, w, l.gaveUp)
		if err != waitq.ErrNudged { //nolint:errorlint // never wrapped
			return err
		}
		l.mu.Lock()
		w.Resume()
		l.Read()
	}
}

func (l *Blocking[R]) gaveUp(request R) {
	l.callers.GaveUp(request, l.Read())
	l.Serve()
}
