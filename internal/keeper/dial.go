package keeper

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// leastDelay is the least that Departed heeds. A goroutine may be that late to run at any
// rate, and a bucket that refills meanwhile would be charged twice.
const leastDelay = 5 * time.Millisecond

// firstDials are the first calls of a Keeper, while they wait for their connections.
// If that takes longer than a Margin, nobody else starts until they have all left.
//
// Take a bucket of 100 at 100/s, and a dial of 150 ms. Our bucket refills during the dial,
// while the upstream's stays full. Calls that started on that refill would get the same
// connections, and arrive with the first 100.
//
// Later dials hold up nobody, or a host that needs a new connection for each call, or
// never answers a dial, would get one Burst for each dial.
type firstDials struct {
	pending int
	late    time.Duration // from when they hold up the others
	over    bool
}

// Dialing notes that the call waits for a connection, until Departed or the Grant's end.
func (g *Grant) Dialing() {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	d := &k.feedback.dials
	if g.charge == nil || g.dialing || d.over {
		return
	}
	g.dialing = true
	d.pending++
	if d.pending == 1 {
		d.late = arith.Never
		for _, l := range g.terms.limits {
			if l.Margin > 0 {
				d.late = min(d.late, arith.Add(g.sent.at, max(l.Margin, leastDelay)))
			}
		}
	}
}

func (g *Grant) endDial() {
	if !g.dialing {
		return
	}
	g.dialing = false
	d := &g.keeper.feedback.dials
	d.pending--
	if d.pending == 0 {
		d.over = true
		g.keeper.line.Serve()
	}
}

// Departed notes that the call leaves only now, and whether on a new connection. Where that has
// used up much of a limit's Margin, the charge is moved to now, and can no longer be refunded.
//
// But if every call has to dial, none can catch up with another, and the charge stays. Moving
// it would halve the rate of a bucket that refills during a dial.
func (g *Grant) Departed(dialed bool) {
	k := g.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if g.charge == nil {
		return
	}
	defer g.endDial() // after the charge has moved
	g.dialed = dialed
	if dialed && k.feedback.alwaysDials {
		return
	}
	delay := k.line.Now() - g.sent.at
	for i, l := range g.terms.limits {
		if l.Margin > 0 && delay > max(l.Margin/2, leastDelay) {
			s := &g.standing()[i]
			k.line.Correct(&g.ticket, i, -s.refundable)
			k.line.Correct(&g.ticket, i, s.refundable)
			s.refundable = 0
			k.line.Serve()
		}
	}
}

// HungUp notes, before the Grant ends, that the call's connection will not be used again.
func (g *Grant) HungUp() {
	g.keeper.mu.Lock()
	defer g.keeper.mu.Unlock()
	g.hungUp = true
}
