package crew

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/retry"
)

// worker is one goroutine's identity. Its context serves all of its items, which
// saves an allocation for each, and leads Submit back to the worker.
type worker struct {
	ctx    context.Context
	cancel context.CancelFunc
	seq    uint64 // of the item in hand, or 0
}

func (c *Crew[T, S]) hire() {
	w := new(worker)
	ctx, cancel := context.WithCancel(c.ctx)
	w.ctx, w.cancel = context.WithValue(context.WithValue(ctx, c, w), retry.AttemptKey{}, 1), cancel
	c.workers[w] = struct{}{}
	c.wg.Go(func() { c.work(w) })
}

// work runs items until the worker is not needed, or user code panics.
func (c *Crew[T, S]) work(w *worker) {
	var l *Lane[T, S]
	var j job[T]
	Catch(func() {
		c.mu.Lock()
		c.summoned = false
		c.observe()
		for l = c.await(w); l != nil; l = c.await(w) {
			j = c.start(w, l)
			c.mu.Unlock()
			pause, err := c.try(w.ctx, &j)
			c.mu.Lock()
			c.finish(w, l, &j, pause, err)
		}
	}, func(panicked error) {
		switch {
		case panicked == nil: // the lock is still held
		case w.seq > 0:
			c.mu.Lock()
			c.finish(w, l, &j, noRetry, panicked)
		default: // in the Limiter
			c.mu.Lock()
			c.abort(0, panicked)
		}
		w.cancel()
		delete(c.workers, w)
		c.dispatch()
		c.mu.Unlock()
	})
}

// await blocks until an item may start, and returns its lane. It returns nil if
// the worker should leave.
func (c *Crew[T, S]) await(w *worker) *Lane[T, S] {
	for !c.halted() && len(c.workers) <= c.cfg.Workers && (c.err == nil || w.ctx.Err() == nil) {
		l := c.choose()
		switch {
		case c.stopped:
		case l == nil || c.pacing:
			c.dispatchIf(l != nil)
			c.idle++
			c.parked.Wait()
			c.summoned = false
			c.observe()
		case c.cfg.Limiter == nil:
			return l
		case c.pace(l) && !c.halted():
			if l = c.choose(); l != nil {
				return l
			}
		}
	}
	return nil
}

func (c *Crew[T, S]) start(w *worker, l *Lane[T, S]) job[T] {
	if c.cfg.Chooser != nil {
		m := c.clock.Last()
		c.cfg.Chooser.Start(l, m)
		if first := l.jobs.At(0); first.tries == 0 {
			l.Stats.Waited += m.Now - first.accepted
		}
	}
	j := c.pop(l)
	j.tries++
	w.seq = j.seq
	c.running++
	l.running++
	l.Stats.Running++
	c.Refresh(l)
	c.dispatch()
	return j
}

// noRetry is the pause of an item that is not to be tried again.
const noRetry time.Duration = -1

// try runs the handler, and returns the pause that it was granted, if any.
func (c *Crew[T, S]) try(ctx context.Context, j *job[T]) (time.Duration, error) {
	if j.tries > 1 {
		ctx = context.WithValue(ctx, retry.AttemptKey{}, j.tries)
	}
	err := c.cfg.Handle(ctx, j.item)
	if err == nil {
		return noRetry, nil
	}
	switch again, ok := errors.AsType[*retry.Error](err); {
	case !ok || ctx.Err() != nil:
		return noRetry, err
	case j.tries >= c.cfg.Attempts:
		return noRetry, &gaveUpError{fmt.Sprintf("after %d attempts: %v", j.tries, err), again.Cause}
	case again.After > c.cfg.MaxPause:
		return noRetry, &gaveUpError{fmt.Sprintf("on a pause over MaxPause (%v): %v", c.cfg.MaxPause, err), again.Cause}
	default:
		return again.After, err
	}
}

func (c *Crew[T, S]) finish(w *worker, l *Lane[T, S], j *job[T], pause time.Duration, err error) {
	w.seq = 0
	c.running--
	l.running--
	l.Stats.Running--
	c.observe()
	switch {
	case err == nil:
		l.Stats.Completed++
	case pause == noRetry || j.seq > c.failedSeq:
		l.Stats.Failed++
		c.left = append(c.left, leftover[T]{l.Name, *j})
		c.abort(j.seq, err)
	default:
		c.requeue(l, *j)
		if until := arith.Add(c.clock.Read().Now, pause); c.cfg.PauseLane != nil {
			c.cfg.PauseLane(l, until)
		} else {
			c.resume = max(c.resume, until)
		}
	}
	*j = job[T]{} // a parked worker must not keep its last item alive
	c.changed(l)
}
