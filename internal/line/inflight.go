package line

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/reserve"
)

// To a Store, a limit on calls in flight is only a sliding window whose period is Lease. A call
// is charged one when it starts, and refunded when it ends. While it runs, the Line renews that
// charge, by a refund and a debt. So the calls of a process that died stop counting by themselves.

// Lease is the period of an InFlight limit.
const Lease = 20 * time.Second

// NewInFlight returns the limit of n calls in flight.
func NewInFlight(n int) reserve.Limit {
	return reserve.Limit{Algorithm: reserve.SlidingWindow, Rate: arith.Rate{N: n, Per: Lease}, Quota: int64(n)}
}

// inFlight is the running calls that an InFlight limit counts.
type inFlight struct {
	calls    map[*Call]struct{}
	renewAt  time.Duration
	renewing []*Call // in the request that is out
}

// keepInFlight notes a call that starts, if it has to be released.
func (l *Line) keepInFlight(c *Call, now time.Duration) {
	f := &l.inFlight
	if !slices.Contains(c.limits.Roles, InFlight) {
		return
	}
	if f.calls == nil {
		f.calls = make(map[*Call]struct{})
	}
	if len(f.calls) == 0 {
		f.renewAt = now + Lease/4
	}
	f.calls[c] = struct{}{}
}

// Release says that c is no longer in flight. It may be repeated, and still counts after Close,
// since the count may be a parent's. Call Serve afterwards.
func (l *Line) Release(c *Call) {
	if _, ok := l.inFlight.calls[c]; !ok {
		return
	}
	delete(l.inFlight.calls, c)
	l.inFlight.renewing = slices.DeleteFunc(l.inFlight.renewing, func(other *Call) bool { return other == c })
	for i, role := range c.limits.Roles {
		if role == InFlight {
			l.refund(c, i, 1)
		}
	}
}

// renewalDue returns when the running calls are next renewed.
func (l *Line) renewalDue() time.Duration {
	if len(l.inFlight.calls) == 0 || l.closed {
		return arith.Never
	}
	return l.inFlight.renewAt
}

// addRenewals adds the renewals to the news, if they are due. They stay due until a request
// succeeds. To repeat one does no harm, since it takes one charge away and adds one.
func (l *Line) addRenewals(now time.Duration) {
	if l.renewalDue() > now {
		return
	}
	for c := range l.inFlight.calls {
		l.inFlight.renewing = append(l.inFlight.renewing, c)
		for _, p := range c.parts {
			if c.limits.Roles[p.limit] == InFlight {
				limit := &c.limits.List[p.limit]
				l.news.corrections = append(l.news.corrections, correction{limit, p.receipt, -p.n}, correction{limit, receipt{}, p.n})
			}
		}
	}
}

// renewed notes that the request that was out has charged its renewals at the given time of the Store.
func (l *Line) renewed(at time.Duration) {
	f := &l.inFlight
	if len(f.renewing) == 0 {
		return
	}
	for _, c := range f.renewing {
		for k := range c.parts {
			if p := &c.parts[k]; c.limits.Roles[p.limit] == InFlight {
				p.receipt.start = at
			}
		}
	}
	f.renewing, f.renewAt = nil, l.Then()+Lease/4
}
