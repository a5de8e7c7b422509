package line

import (
	"time"

	"github.com/sluice/sluice/internal/pace"
)

// Instant is a Private Store's short cut.
type Instant interface {
	// ChargeAtOnce charges a call that can start at m, if that is easy to tell, and returns its start.
	ChargeAtOnce(m pace.Moment, cost []int64) (start time.Duration, ok bool)
}

// StartAtOnce starts c if it has no need to wait, and otherwise leaves it to Wait. It is only a short cut
// for the commonest call, with no Store and nobody ahead. It spares the queue, the request and the stock.
func (l *Line) StartAtOnce(c *Call, store Instant) bool {
	if c.Tier == Lower || l.Len() > 0 || len(l.stock) > 0 {
		return false
	}
	m := l.loop.Read()
	if max(l.opens(c), l.spaced(c)) > m.Now {
		return false
	}
	start, ok := store.ChargeAtOnce(m, c.Cost)
	if !ok {
		return false
	}
	c.arrived, c.heldUp, c.limits = m.Now, l.heldUp, l.config.Limits
	for i, n := range c.Cost {
		c.parts = append(c.parts, part{i, receipt{start: start}, n})
	}
	l.start(c, m)
	if len(l.inFlight.calls) == 1 {
		l.loop.Serve() // which sets the alarm for its renewal
	}
	return true
}
