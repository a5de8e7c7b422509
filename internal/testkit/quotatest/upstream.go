package quotatest

import (
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/quota"
)

// Upstream enforces limits on calls as they arrive. It shares no code with the
// library's counts. A SlidingWindow is exact, as a SlidingLog is.
type Upstream struct {
	mu       sync.Mutex
	counts   []*count
	refused  int
	accepted quota.Cost
}

type count struct {
	unit  string
	limit sluice.Limit
	log   []arrival // a window's
	level float64   // a bucket's tokens in use,
	at    time.Time // and when
}

type arrival struct {
	at time.Time
	n  int
}

// NewUpstream returns an Upstream with nothing in use.
func NewUpstream(limits quota.Limits) *Upstream {
	u := &Upstream{accepted: quota.Cost{}}
	for unit, list := range limits {
		for _, l := range list {
			u.counts = append(u.counts, &count{unit: unit, limit: l, at: time.Now()})
		}
	}
	return u
}

func (c *count) used(now time.Time) float64 {
	rate := c.limit.Rate
	if c.limit.Algorithm == sluice.TokenBucket {
		c.level, c.at = max(c.level-float64(now.Sub(c.at))*float64(rate.N)/float64(rate.Per), 0), now
		return c.level
	}
	over := now.Add(-rate.Per)
	if c.limit.Algorithm == sluice.FixedWindow {
		over = now.Add(-time.Duration(now.UnixNano())%rate.Per - 1)
	}
	for len(c.log) > 0 && !c.log[0].at.After(over) {
		c.level, c.log = c.level-float64(c.log[0].n), c.log[1:]
	}
	return c.level
}

// Arrive counts a call that costs so many tokens, and reports whether it was accepted.
func (u *Upstream) Arrive(tokens int) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	now, cost := time.Now(), quota.Cost{quota.Calls: 1, "tokens": tokens}
	for _, c := range u.counts {
		if c.used(now)+float64(cost[c.unit]) > float64(c.limit.Quota())+1e-6 {
			u.refused++
			return false
		}
	}
	for _, c := range u.counts {
		if c.level += float64(cost[c.unit]); c.limit.Algorithm != sluice.TokenBucket {
			c.log = append(c.log, arrival{now, cost[c.unit]})
		}
	}
	u.accepted[quota.Calls]++
	u.accepted["tokens"] += tokens
	return true
}

// Refused returns how many calls it has refused.
func (u *Upstream) Refused() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.refused
}

// Accepted returns how much it has accepted of quota.Calls or "tokens".
func (u *Upstream) Accepted(unit string) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.accepted[unit]
}
