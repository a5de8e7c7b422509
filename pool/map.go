package pool

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/workers"
)

// Map calls f for each item of in, under cfg, and yields the results in the order
// of in. When an item fails, Map cancels only the items after it, and yields every
// earlier result and then the error. But if OnError accepts the failure, Map yields
// that [*sluice.ItemError] in the item's place, and goes on.
//
// So that a slow source delays no result, in is read on a goroutine of its own, at
// most Workers+Queue items ahead. What was read ahead is not handed back: for a source
// that can be read only once, use a [Pool]. When the loop ends, early or not, every
// call of f has returned. Map does not wait for a source that is blocked, such as on a
// quiet channel: that goroutine ends when the source next yields or returns.
func Map[In, Out any](ctx context.Context, cfg Config, in iter.Seq[In], f func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		var m mapping[In, Out]
		if err := m.run(ctx, cfg, in, f, yield); err != nil {
			yield(*new(Out), err)
		}
	}
}

// A mapping is one run of Map. Three parties work on a chain of slots, one for each
// item in the order read: the reader fills a slot and submits it, a worker marks it
// done, and the caller's loop follows the chain, waiting for each slot in turn.
//
// The chain grows until it holds as many items as may be read ahead, and then closes
// into a circle. From then on the reader waits for the loop to free the next slot.
type mapping[In, Out any] struct {
	pool     *Pool[*slot[In, Out]]
	window   int64 // the slots in the circle
	freed    atomic.Int64
	finished signal // a slot is done
	yielded  signal // a slot is free
}

type slot[In, Out any] struct {
	in    In
	out   Out
	err   error
	fatal bool // err ends the loop
	done  atomic.Bool
	next  *slot[In, Out]
}

func (m *mapping[In, Out]) run(ctx context.Context, cfg Config, in iter.Seq[In], f func(context.Context, In) (Out, error), yield func(Out, error) bool) error {
	if in == nil || f == nil {
		return check.Invalid("sequence or function", "nil")
	}
	if err := m.start(ctx, cfg, f); err != nil {
		return err
	}
	first := new(slot[In, Out])
	source := read(in, m.filler(first), m.pool.engine.Seal)
	defer source.join()
	defer m.pool.Close()

	for s := first; m.finished.await(s.done.Load, m.pool.Done()); s = s.next {
		if s.fatal {
			return s.err
		} else if !yield(s.out, s.err) {
			return nil
		}
		s.in, s.out, s.err = *new(In), *new(Out), nil
		s.done.Store(false)
		m.freed.Add(1)
		m.yielded.raise()
	}
	if err := m.pool.Drain(context.Background()); err != nil {
		return err
	} else if source.panicked != nil { // only the reader's Seal ends the pool with no error
		return source.panicked
	}
	return nil
}

func (m *mapping[In, Out]) start(ctx context.Context, cfg Config, f func(context.Context, In) (Out, error)) error {
	m.window = int64(cfg.Workers + cfg.queue(workers.DefaultQueue))
	m.finished, m.yielded = make(signal, 1), make(signal, 1)
	base := workers.Config[*slot[In, Out]]{
		Handle: func(ctx context.Context, s *slot[In, Out]) error {
			out, err := f(ctx, s.in)
			if err == nil {
				s.out = out
				m.finish(s)
			}
			return err
		},
		FailInOrder: func(s *slot[In, Out], err error) {
			s.err, s.fatal = err, true
			m.finish(s)
		},
	}
	cost, err := workers.CostOf[In](cfg.Limiter)
	if err != nil {
		return err
	} else if cost != nil {
		base.Cost = func(s *slot[In, Out]) map[string]int { return cost(s.in) }
	}
	if onError := cfg.OnError; onError != nil {
		cfg.OnError = func(failure *sluice.ItemError) error {
			s := failure.Item.(*slot[In, Out])
			failure.Item = s.in
			err := onError(failure)
			if err == nil {
				s.err = failure
				m.finish(s)
			}
			return err
		}
	}
	m.pool, err = newPool(ctx, cfg, base)
	return err
}

func (m *mapping[In, Out]) finish(s *slot[In, Out]) {
	s.done.Store(true)
	m.finished.raise()
}

// filler returns the function that puts each item read into the next slot.
func (m *mapping[In, Out]) filler(first *slot[In, Out]) func(In) bool {
	s, filled := first, int64(0)
	hasRoom := func() bool { return filled-m.freed.Load() < m.window }
	return func(item In) bool {
		s.in = item
		filled++
		if filled < m.window {
			s.next = new(slot[In, Out])
		} else if filled == m.window {
			s.next = first
		}
		submitted := s
		s = s.next
		return m.pool.Submit(context.Background(), submitted) == nil && m.yielded.await(hasRoom, m.pool.Done())
	}
}

// A signal wakes a goroutine to look again at a condition.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await waits for ready, and gives up if end comes without it.
func (s signal) await(ready func() bool, end <-chan struct{}) bool {
	for !ready() {
		select {
		case <-s:
		case <-end:
			return ready()
		}
	}
	return true
}
