package pool

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"

	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/crew"
)

// Each calls handle for each item of in, under cfg, and returns when all are
// done or the first has failed. Items that were read but not handled are not
// handed back: for a source that can be read only once, use a [Pool].
func Each[In any](ctx context.Context, cfg Config, in iter.Seq[In], handle func(context.Context, In) error) error {
	if in == nil {
		return check.Invalid("sequence", "nil")
	}
	p, err := New(ctx, cfg, handle)
	if err != nil {
		return err
	}
	defer p.Close()
	for item := range in {
		if err = p.Submit(ctx, item); err != nil {
			break
		}
	}
	return cmp.Or(p.Drain(context.Background()), err)
}

// Map calls f for each item of in, under cfg, and yields the results in the order
// of in. When an item fails, Map cancels only the items after it, and yields
// every earlier result and then the error. Nothing is left running when the loop
// ends, early or not.
//
// So that a slow source delays no result, in is read on a goroutine of its own,
// at most Workers+Queue items ahead. Map waits for that goroutine, so a source
// that blocks must also end. What was read ahead is not handed back: for a source
// that can be read only once, use a [Pool].
func Map[In, Out any](ctx context.Context, cfg Config, in iter.Seq[In], f func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		if err := mapInOrder(ctx, cfg, in, f, yield); err != nil {
			yield(*new(Out), err)
		}
	}
}

// slot is one item's place in the order. Slots are linked as they are first
// needed, and reused in a circle once there are as many as may be read ahead.
type slot[In, Out any] struct {
	in   In
	out  Out
	next *slot[In, Out]
	done atomic.Bool
}

// signal wakes a goroutine to look again at a condition.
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

func mapInOrder[In, Out any](ctx context.Context, cfg Config, in iter.Seq[In], f func(context.Context, In) (Out, error), yield func(Out, error) bool) error {
	if in == nil || f == nil {
		return check.Invalid("sequence or function", "nil")
	}
	finished, yielded := make(signal, 1), make(signal, 1)
	c, err := start(ctx, cfg, crew.Config[*slot[In, Out], struct{}]{
		Queue:   crew.DefaultQueue,
		InOrder: true,
		Handle: func(ctx context.Context, s *slot[In, Out]) (err error) {
			if s.out, err = f(ctx, s.in); err == nil {
				s.done.Store(true)
				finished.raise()
			}
			return err
		},
	})
	if err != nil {
		return err
	}

	var (
		first    = new(slot[In, Out])
		window   = int64(cfg.Workers + cmp.Or(cfg.Queue, crew.DefaultQueue))
		consumed atomic.Int64
		readErr  error
		readDone = make(chan struct{})
	)
	go crew.Catch(func() {
		s, read := first, int64(0)
		hasRoom := func() bool { return read-consumed.Load() < window }
		for s.in = range in {
			if read++; read < window {
				s.next = new(slot[In, Out])
			} else if read == window {
				s.next = first
			}
			if err = c.Submit(ctx, "", s, true); err != nil || !yielded.await(hasRoom, c.Done()) {
				return
			}
			s = s.next
		}
	}, func(panicked error) {
		_ = c.Drain(context.Background()) // the loop below reports the crew's error
		readErr = cmp.Or(panicked, err)
		close(readDone)
	})
	defer func() {
		c.Close()
		<-readDone
	}()

	for s := first; finished.await(s.done.Load, c.Done()); s = s.next {
		if !yield(s.out, nil) {
			return nil
		}
		s.done.Store(false)
		s.in, s.out = *new(In), *new(Out)
		consumed.Add(1)
		yielded.raise()
	}
	if err := c.Drain(context.Background()); err != nil {
		yield(*new(Out), err) // before joining the reader: this may be what ends the source
		return nil
	}
	<-readDone
	return readErr
}
