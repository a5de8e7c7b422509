package limit

import (
	"maps"
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// Private keeps counts for an owner who shares them with nobody, and who does the locking and
// reads the clock. The zero Private has nothing in use.
type Private struct {
	now         time.Duration
	accounts    map[reserve.ID]Account
	pauses      Pauses
	pausedUntil time.Duration // the latest of them
	sweepAt     int           // the number of accounts and pauses at which to sweep
	sweeps      uint32
}

// Binding remembers where a Private keeps the counts of one list of limits, which spares looking
// them up for each request. Clear it when the list changes.
type Binding struct {
	accounts []Account
	sweeps   uint32
}

// Reserve carries out a request.
func (p *Private) Reserve(now time.Duration, b *Binding, req *reserve.Request, reply *reserve.Reply) {
	p.now = max(p.now, now)
	if !p.bound(b, req.Limits) {
		p.bind(b, req.Limits)
	}
	p.pauses.Reserve(p.now, req, b.accounts, reply)
	if req.Waiter.Pause > 0 {
		p.pausedUntil = max(p.pausedUntil, p.pauses[req.Waiter.Scopes[0]])
	}
}

func (p *Private) bound(b *Binding, limits []reserve.Limit) bool {
	return len(b.accounts) == len(limits) && b.sweeps == p.sweeps
}

func (p *Private) bind(b *Binding, limits []reserve.Limit) {
	if len(p.accounts)+len(p.pauses) >= max(p.sweepAt, 64) { // children come and go, and leave their counts
		p.Sweep(p.now)
	}
	if p.accounts == nil {
		p.accounts = make(map[reserve.ID]Account)
	}
	*b = Binding{accounts: b.accounts[:0], sweeps: p.sweeps}
	for i := range limits {
		a, ok := p.accounts[limits[i].ID()]
		if !ok {
			a = Account{NewCount(limits[i].Algorithm), new(Notes), true}
			p.accounts[limits[i].ID()] = a
		}
		b.accounts = append(b.accounts, a)
	}
}

// Sweep forgets the counts and pauses that have ended, and reports whether that was all of them.
func (p *Private) Sweep(now time.Duration) (empty bool) {
	maps.DeleteFunc(p.accounts, func(_ reserve.ID, a Account) bool { return a.Notes.Expires(a.Due(0)) <= now })
	p.pauses.Sweep(now)
	p.sweeps++
	p.sweepAt = 2 * (len(p.accounts) + len(p.pauses))
	return p.sweepAt == 0
}

// DropHolds ends the holds on limits that are being replaced, since their waiters will not come back to them.
func (p *Private) DropHolds(limits []reserve.Limit) {
	for i := range limits {
		if a, ok := p.accounts[limits[i].ID()]; ok {
			a.Notes.Hold = Hold{}
		}
	}
}
