package priority

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
	"github.com/sluice/sluice/internal/workers"
)

// longestRun keeps a run's worth of credit from overflowing.
const longestRun = 1 << 9

// gateTiers is a Gate's admit.Callers: it tells the scheduler who is waiting, and
// turns the scheduler's choices into callers.
type gateTiers struct {
	sched       *scheduler
	all         []gateTier
	newcomer    int   // the tier of a caller who has not joined its queue, until it is charged
	nobodyWaits bool  // no tier counts as waiting
	smallUpTo   int64 // the most tokens in a small batch
}

// Next implements admit.Callers.
func (g *gateTiers) Next(m pace.Moment) admit.Choice[waitq.Waiter[arrival]] {
	for {
		g.updateLoads(m)
		tier, due := g.sched.Next(m.Now, 1)
		expiring, deadline := g.firstToExpire()
		switch {
		case deadline < m.Now, deadline == m.Now && tier == nobody: // a caller may still go on its deadline
			t := &g.all[expiring]
			t.stats.Dropped++
			g.GaveUp(t.Front().Value, m)
			t.Front().Wake(sluice.ErrDropped)
		case tier == nobody:
			return admit.Choice[waitq.Waiter[arrival]]{Due: due, Recheck: deadline}
		case g.all[tier].Len() > 0:
			return admit.Choice[waitq.Waiter[arrival]]{Waiter: g.all[tier].Front(), Due: arith.Never, Recheck: deadline}
		case tier == g.newcomer:
			g.charge(tier, m)
			g.newcomer = nobody
		default: // the token is kept for a caller who is on its way back
			return admit.Choice[waitq.Waiter[arrival]]{Due: m.Now, Recheck: deadline}
		}
	}
}

// firstToExpire returns the tier whose first caller reaches its MaxWait next, and when, or Never.
func (g *gateTiers) firstToExpire() (tier int, at time.Duration) {
	at = arith.Never
	for i := range g.all {
		w, maxWait := g.all[i].Front(), g.sched.Tiers[i].MaxWait
		if w != nil && maxWait > 0 && arith.Add(w.Value.at, maxWait) < at {
			tier, at = i, arith.Add(w.Value.at, maxWait)
		}
	}
	return tier, at
}

// Grant implements admit.Callers.
func (g *gateTiers) Grant(a *arrival, m pace.Moment) {
	g.charge(a.tier, m)
	g.all[a.tier].stats.Waited += m.Now - a.at
	g.all[a.tier].backBy = m.Now + pace.HandOff
}

// GaveUp implements admit.Callers.
func (g *gateTiers) GaveUp(a arrival, m pace.Moment) { g.all[a.tier].stats.Waited += m.Now - a.at }

func (g *gateTiers) charge(tier int, m pace.Moment) {
	g.sched.Start(tier, 1, workers.Start{}, m)
	g.all[tier].stats.Admitted++
}

// updateLoads tells the scheduler which tiers count as waiting.
func (g *gateTiers) updateLoads(m pace.Moment) {
	hold := g.smallBatch(m) > 0
	g.nobodyWaits = true
	for i := range g.all {
		t := &g.all[i]
		comingBack := hold && m.Now < t.backBy
		waiting := t.Len() > 0 || i == g.newcomer || comingBack
		g.sched.SetLoad(i, waiting, 0, m)
		g.nobodyWaits = g.nobodyWaits && !waiting
	}
}

// continuesRun charges a caller who is back for more of a small batch, unless that could
// cost another tier its share.
//
// Tiers that took the batch's tokens strictly in turn would need a goroutine switch for
// most of them. So a tier may take its Min of the whole batch in one run, and pay for
// that with the credit that the others' runs then earn it.
func (g *gateTiers) continuesRun(tier int, m pace.Moment) bool {
	s, own := g.sched, &g.sched.tiers[tier]
	batch := min(g.smallBatch(m), longestRun)
	isBack := g.all[tier].Len() == 0 && m.Now < g.all[tier].backBy
	byDeadline := s.coversEveryMax || s.capped // see overtakes
	mayRun := batch > 0 && isBack && !byDeadline
	if !mayRun || !s.hasToken(tier, m.Now) {
		return false
	}
	// Past its Min of the batch, a tier goes on only while no other would go before it.
	owed := own.credit+s.shares[tier]*batch >= oneStart
	if !owed && g.anotherGoesFirst(tier, m.Now) {
		return false
	}
	before := own.credit
	g.charge(tier, m)
	if owed { // charge stops at a credit of 0, but a run goes into debt
		own.credit = min(own.credit, before+s.shares[tier]-oneStart)
	}
	return true
}

// anotherGoesFirst reports that a higher tier is waiting, or a lower one that is owed a start.
func (g *gateTiers) anotherGoesFirst(tier int, now time.Duration) bool {
	for i := range g.all {
		waiting := g.all[i].Len() > 0 || now < g.all[i].backBy
		goesFirst := i < tier || i > tier && g.sched.tiers[i].credit >= oneStart
		if waiting && goesFirst {
			return true
		}
	}
	return false
}

// smallBatch returns how many tokens a late timer has left, or 0 if that is over 2 ms' worth.
//
// During a small batch, a tier that was just served still counts as waiting. Say a timer
// brings ten tokens, and a tier that is owed five has one caller in a loop. The other nine
// would be lent away before that caller was back. A larger batch is lent all the same, or
// tokens would go to waste.
func (g *gateTiers) smallBatch(m pace.Moment) int64 {
	s := g.sched
	if m.Late == 0 {
		return 0
	}
	have := int64(s.Burst) - s.used.Advance(m.Now, 0, m.Late)
	if have < 0 || have > g.smallUpTo {
		return 0
	}
	return have
}
