package limit

import (
	"maps"
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// Pauses has the time at which each Scope's pause ends. The zero Pauses has none.
type Pauses map[reserve.Scope]time.Duration

// Reserve is the function of that name, for a Store whose pauses are in p.
func (p *Pauses) Reserve(now time.Duration, req *reserve.Request, accounts []Account, reply *reserve.Reply) {
	ends := make([]time.Duration, 0, 4)
	for _, scope := range req.Waiter.Scopes {
		ends = append(ends, (*p)[scope])
	}
	Reserve(now, req, accounts, ends, reply)
	if req.Waiter.Pause > 0 {
		if *p == nil {
			*p = make(Pauses)
		}
		(*p)[req.Waiter.Scopes[0]] = ends[0]
	}
}

// Sweep forgets the pauses that have ended.
func (p *Pauses) Sweep(now time.Duration) {
	maps.DeleteFunc(*p, func(_ reserve.Scope, end time.Duration) bool { return end <= now })
}
