package crew

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/internal/arith"
)

// timed reports whether the next choice depends on the time.
func (c *Crew[T, S]) timed() bool { return c.cfg.Chooser != nil || c.resume > 0 }

// observe reads the clock, if it matters. Call it on taking the lock.
func (c *Crew[T, S]) observe() {
	if c.timed() {
		c.clock.Read()
	}
}

// dispatch sees to it that an item that can start gets a worker.
//
// Only one worker is summoned at a time, and it summons the next if more can
// start. Waking one for each item would cost more than a short handler does.
func (c *Crew[T, S]) dispatch() { c.dispatchIf(c.choose() != nil) }

func (c *Crew[T, S]) dispatchIf(ready bool) {
	switch {
	case c.pacing && !ready:
		c.cancelPacing()
	case !ready || c.pacing || c.summoned:
	case c.idle > 0:
		c.summoned = true
		c.idle--
		c.parked.Signal()
	case len(c.workers) < c.cfg.Workers: // otherwise one is awake, and has yet to look
		c.summoned = true
		c.hire()
	}
}

func (c *Crew[T, S]) wakeAll() {
	c.idle = 0
	c.parked.Broadcast()
}

// choose returns the lane whose first item may start now, the Limiter aside. On
// the way it ends a drain that is complete.
func (c *Crew[T, S]) choose() (l *Lane[T, S]) {
	switch {
	case c.stopped:
		return nil
	case c.timed():
		l = c.chooseByClock()
	case c.queued > 0 && c.running < c.cfg.Workers:
		return &c.only
	}
	if c.draining && c.queued+c.running+c.drops.Len() == 0 {
		c.stop()
	}
	return l
}

// chooseByClock also sheds what is overdue, and sets the alarm for the next look.
func (c *Crew[T, S]) chooseByClock() *Lane[T, S] {
	if c.resume > 0 && c.clock.Last().Now >= c.resume {
		c.resume = 0
		c.clock.Restart()
	}
	m, wake := c.clock.Last(), cmp.Or(c.resume, arith.Never)
	free := c.running < c.cfg.Workers && c.resume == 0
	next := Choice[T, S]{Due: arith.Never, Chore: arith.Never}
	if c.cfg.Chooser != nil {
		for {
			if next = c.cfg.Chooser.Next(m, c.cfg.Workers, free); !next.Drop {
				break
			}
			c.shed(next.Lane)
		}
	} else if free && c.queued > 0 {
		next.Lane = &c.only
	}
	c.alarm.Batch(m, min(wake, next.Due, next.Chore))
	if next.Lane != nil && !c.pacing {
		next.Due = m.Now // any delay in getting a worker there is the crew's own
	}
	c.clock.Expect(next.Due)
	return next.Lane
}

// pace waits for the Limiter, without the lock, on behalf of l. One worker does
// so at a time, and its wait is cancelled if the item can no longer start: a
// token kept for later would bunch starts together.
func (c *Crew[T, S]) pace(l *Lane[T, S]) (granted bool) {
	if c.paceCtx == nil {
		// Without New's deadline, which some limiters would fail on ahead of time.
		c.paceCtx, c.interrupt = context.WithCancel(context.WithoutCancel(c.ctx))
	}
	ctx, seq := c.paceCtx, l.jobs.At(0).seq
	c.pacing = true
	c.clock.Expect(arith.Never)
	since := c.clock.Read().Now
	c.mu.Unlock()

	err := c.cfg.Limiter.Wait(ctx)

	c.mu.Lock()
	c.pacing = false
	if now := c.clock.Read().Now; c.cfg.Chooser == nil {
		l.Stats.Waited += now - since // otherwise part of the item's time in its lane
	}
	if err != nil && ctx.Err() == nil {
		c.abort(seq, err)
	}
	return err == nil
}

func (c *Crew[T, S]) cancelPacing() {
	if c.paceCtx != nil {
		c.interrupt()
		c.paceCtx = nil
	}
}
