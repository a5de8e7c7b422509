package line

import (
	"context"

	"github.com/sluice/sluice/internal/reserve"
)

// StartAtOnce starts c if it has no need to wait, and otherwise leaves it to Wait. It is only a short
// cut for the commonest call: on a Store in memory, with nobody ahead, it spares the queue and the stock.
func (l *Line) StartAtOnce(c *Call) bool {
	if l.config.Store.Blocks() || c.Tier == Lower || c.More > 0 || !l.atRest() {
		return false
	}
	m := l.loop.Read()
	if l.opens(c) > m.Now {
		return false
	}
	t := &l.trip
	t.req.Calls = append(t.req.Calls[:0], reserve.Call{Cost: c.Cost, Times: 1})
	own := t.req.Limits // the request's own copy, which this one does not need
	t.req = reserve.Request{Limits: l.config.Limits.List, Corrections: t.req.Corrections[:0], Calls: t.req.Calls, Waiter: l.waiter()}
	t.req.Waiter.Lease, t.limits = 0, l.config.Limits // if it is refused, Wait takes the hold
	err := l.config.Store.Reserve(context.Background(), &t.req, &t.reply)
	t.req.Limits = own
	if err != nil || len(t.reply.Starts) == 0 {
		return false
	}

	c.arrived, c.heldUp, c.limits = m.Now, l.heldUp, l.config.Limits
	for i, n := range c.Cost {
		c.parts = append(c.parts, part{i, t.reply.Now, n})
	}
	l.start(c, m)
	if len(l.inFlight.calls) == 1 {
		l.loop.Serve() // which sets the alarm for its renewal
	}
	return true
}

func (l *Line) atRest() bool {
	return l.Len() == 0 && len(l.stock) == 0 && !l.closed && l.failure.err == nil
}
