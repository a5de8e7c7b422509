package crew

import (
	"context"

	"github.com/sluice/sluice"
)

// submission is the item of a blocked submitter. The crew accepts it on the
// submitter's behalf when there is room, so arrival order holds.
type submission[T, S any] struct {
	lane   *Lane[T, S]
	item   T
	inLine bool
}

// Submit accepts an item into the named lane. If there is no room, it waits for
// some if block is set, and otherwise fails with ErrFull.
func (c *Crew[T, S]) Submit(ctx context.Context, name string, item T, block bool) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	w, _ := ctx.Value(c).(*worker)

	c.mu.Lock()
	fanOut := w != nil && w.seq > 0
	if c.halted() || c.draining && !fanOut {
		defer c.mu.Unlock()
		return c.closedError()
	}
	c.observe()
	l := &c.only
	if c.cfg.Chooser != nil {
		if l, err = c.cfg.Chooser.Lane(name); err != nil {
			c.mu.Unlock()
			return err
		}
	}
	switch {
	// A handler that waited for room could be waiting for itself.
	case l.hasRoom() && c.hasRoom() && c.line.Len() == 0, block && fanOut:
		c.accept(l, item)
	case block:
		waiter := c.lobby.Join(&l.blocked, submission[T, S]{lane: l, item: item})
		c.Refresh(l)
		c.dispatch()
		return c.lobby.Wait(ctx, &c.mu.Mutex, waiter, c.gaveUp)
	default:
		l.Stats.Refused++
		err = sluice.ErrFull
	}
	c.changed(l)
	c.dispatch()
	c.mu.Unlock()
	return err
}

func (c *Crew[T, S]) hasRoom() bool {
	return c.queued < c.cfg.Queue || c.queued-c.cfg.Queue < c.eager()
}

// eager returns how many queued items are as good as started: nothing holds them
// but the moment it takes a free worker to arrive. They do not count against Queue.
func (c *Crew[T, S]) eager() int {
	if c.timed() || c.cfg.Limiter != nil {
		return 0
	}
	return max(c.cfg.Workers-c.running, 0)
}

func (c *Crew[T, S]) gaveUp(s submission[T, S]) {
	if s.inLine {
		s.lane.inLine--
	}
	c.observe()
	c.Refresh(s.lane)
	c.dispatch()
}

// Refresh lets blocked submitters into any room that has opened in l, and tells
// the Chooser. They wait first for a place in their lane, then in one line for a
// place in the crew, so a full lane holds up no other. The lock must be held.
func (c *Crew[T, S]) Refresh(l *Lane[T, S]) {
	for l.blocked.Len() > 0 && l.hasRoom() {
		w := l.blocked.Front()
		w.Value.inLine = true
		l.inLine++
		c.line.Push(w)
	}
	for c.line.Len() > 0 && c.hasRoom() {
		w := c.line.Front()
		w.Value.lane.inLine--
		c.accept(w.Value.lane, w.Value.item)
		c.changed(w.Value.lane)
		w.Wake(nil)
	}
	c.changed(l)
}

func (c *Crew[T, S]) changed(l *Lane[T, S]) {
	if c.cfg.Chooser != nil {
		c.cfg.Chooser.Changed(l, c.clock.Last())
	}
}
