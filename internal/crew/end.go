package crew

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

// Done is closed when the crew has stopped and its goroutines have been joined.
func (c *Crew[T, S]) Done() <-chan struct{} { return c.done }

// Drain accepts nothing new, waits for the crew to stop, and returns why it did.
func (c *Crew[T, S]) Drain(ctx context.Context) error {
	_ = c.Update(func(pace.Moment) { c.seal() }) // a crew that has stopped is sealed already
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return c.err
	}
}

// Close stops the crew and returns what is still to do, by lane, in the order accepted.
func (c *Crew[T, S]) Close() (todo map[string][]T) {
	c.mu.Lock()
	c.abort(0, sluice.ErrClosed)
	c.mu.Unlock()
	<-c.done

	c.mu.Lock()
	defer c.mu.Unlock()
	for l := range c.lanes {
		for l.Len() > 0 {
			c.left = append(c.left, leftover[T]{l.Name, c.pop(l)})
		}
	}
	if len(c.left) == 0 {
		return nil
	}
	slices.SortFunc(c.left, func(a, b leftover[T]) int { return cmp.Compare(a.seq, b.seq) })
	todo = make(map[string][]T)
	for _, o := range c.left {
		todo[o.lane] = append(todo[o.lane], o.item)
	}
	c.left = nil
	return todo
}

// seal turns away new and blocked submitters, except the crew's own handlers.
func (c *Crew[T, S]) seal() {
	if c.draining {
		return
	}
	c.draining = true
	err := c.closedError()
	for l := range c.lanes {
		l.blocked.WakeAll(err)
		l.inLine = 0
	}
	c.line.WakeAll(err)
}

// abort ends the work because of err, which belongs to the item numbered seq or,
// with 0, to the crew as a whole.
func (c *Crew[T, S]) abort(seq uint64, err error) {
	switch {
	case c.halted() || seq > c.failedSeq:
	case c.cfg.InOrder && seq > 0:
		c.failedSeq, c.err = seq, err
		c.seal()
		c.discardFrom(&c.only, seq)
		for w := range c.workers {
			if w.seq > seq {
				w.cancel()
			}
		}
	default:
		c.err = err
		c.stop()
	}
}

// halted reports whether the crew has stopped. It notices the end of New's
// context at once, rather than when the supervisor gets to run.
func (c *Crew[T, S]) halted() bool {
	if !c.stopped && c.ctx.Err() != nil {
		c.err = c.ctx.Err()
		if cause := context.Cause(c.ctx); !errors.Is(cause, c.err) {
			c.err = errors.Join(c.err, cause)
		}
		c.stop()
	}
	return c.stopped
}

func (c *Crew[T, S]) stop() {
	c.stopped = true
	c.seal()
	c.halt()
	c.cancelPacing()
	c.alarm.Set(0, arith.Never)
	c.wakeAll()
}

// closedError is what callers get once the crew takes nothing new.
func (c *Crew[T, S]) closedError() error {
	if c.err == nil || c.err == sluice.ErrClosed { //nolint:errorlint // a wrapped ErrClosed is a cause worth naming
		return sluice.ErrClosed
	}
	return &stoppedError{c.err}
}
