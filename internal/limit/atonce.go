package limit

import (
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// ChargeAtOnce is a short cut for the commonest request: one call, which every limit has room for
// now, with nobody paused or waiting. It returns the call's start. In any other case it charges
// nothing, and leaves the request to Reserve.
func (p *Private) ChargeAtOnce(now time.Duration, b *Binding, limits []reserve.Limit, cost []int64) (start time.Duration, ok bool) {
	if !p.bound(b, limits) || now < p.pausedUntil {
		return 0, false
	}
	p.now = max(p.now, now)
	for i, a := range b.accounts {
		if a.Advance(p.now) > max(limits[i].Quota-cost[i], 0) || a.Notes.Hold.Until > p.now {
			return 0, false
		}
	}
	for i, a := range b.accounts {
		if cost[i] > 0 {
			a.charge(&limits[i], p.now, p.now, cost[i])
		}
	}
	return p.now, true
}
