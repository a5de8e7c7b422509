package crew

import "github.com/sluice/sluice"

// shed drops the first item of l, for OnDrop to hear of.
func (c *Crew[T, S]) shed(l *Lane[T, S]) {
	c.drops.Push(leftover[T]{l.Name, c.pop(l)})
	l.Stats.Dropped++
	c.Refresh(l)
	if c.drops.Len() == 1 {
		c.wg.Go(c.report)
	}
}

// report hands the drops to OnDrop one at a time, even after the crew has stopped.
func (c *Crew[T, S]) report() {
	c.mu.Lock()
	d := *c.drops.At(0)
	c.mu.Unlock()
	Catch(func() { c.cfg.OnDrop(d.lane, d.item, sluice.ErrDropped) }, func(panicked error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if panicked != nil {
			c.abort(0, panicked)
		}
		if c.drops.Pop(); c.drops.Len() > 0 {
			c.wg.Go(c.report)
		}
		c.observe()
		c.dispatch()
	})
}
