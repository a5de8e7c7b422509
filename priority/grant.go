package priority

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/waitq"
	"github.com/sluice/sluice/internal/workers"
)

// gateTiers is a Gate's admit.Callers: it tells the scheduler who is waiting, and
// turns the scheduler's verdicts into callers.
type gateTiers struct {
	sched    *scheduler
	all      []gateTier
	newcomer int  // the tier of a caller who has not joined its line, until it is charged
	calm     bool // no tier counts as waiting
}

// Next implements admit.Callers.
func (g *gateTiers) Next(m pace.Moment) admit.Choice[waitq.Waiter[arrival]] {
	for {
		g.updateLoads(m)
		v := g.sched.next(m.Now, workers.Offer{Workers: 1, To: workers.AllTiers})
		if v.tier == nobody {
			return admit.Choice[waitq.Waiter[arrival]]{Due: v.due, Chore: v.deadline}
		}
		switch t := &g.all[v.tier]; {
		case v.drop:
			t.stats.Dropped++
			g.GaveUp(t.Front().Value, m)
			t.Front().Wake(sluice.ErrDropped)
		case t.Len() > 0:
			return admit.Choice[waitq.Waiter[arrival]]{Waiter: t.Front(), Due: arith.Never, Chore: v.deadline}
		case v.tier == g.newcomer:
			g.charge(v.tier, m)
			g.newcomer = nobody
		default: // the token is kept for a caller who is on its way back
			return admit.Choice[waitq.Waiter[arrival]]{Due: m.Now, Chore: v.deadline}
		}
	}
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
	g.sched.start(tier, 1, m)
	g.all[tier].stats.Admitted++
}

func (g *gateTiers) updateLoads(m pace.Moment) {
	hold := g.catchingUp(m)
	g.calm = true
	for i := range g.all {
		t := &g.all[i]
		now := load{waiting: i == g.newcomer || hold && m.Now < t.backBy, oldest: arith.Never}
		if w := t.Front(); w != nil {
			now.waiting, now.oldest = true, w.Value.at
		}
		g.sched.setLoad(i, now, m)
		g.calm = g.calm && !now.waiting
	}
}

// catchingUp reports that a late timer has left a small batch of tokens. A tier
// that was just served then counts as waiting, or a lone caller in a loop would get
// one token of each batch and see the rest of its share lent away. Beyond two
// hand-offs' worth, tokens are lent all the same, so none goes to waste.
func (g *gateTiers) catchingUp(m pace.Moment) bool {
	s := g.sched
	if m.Late == 0 {
		return false
	}
	have := int64(s.Burst) - s.used.Advance(m.Now, 0, m.Late)
	small, _ := arith.MulDiv(int64(2*pace.HandOff), int64(s.Total.N), 0, int64(s.Total.Per))
	return 0 < have && have <= small
}
