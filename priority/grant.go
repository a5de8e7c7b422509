package priority

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

func (g *Gate) answerAlarm() {
	defer close(g.done)
	for {
		select {
		case <-g.closing:
			return
		case <-g.alarm.C():
			g.mu.Lock()
			g.serve(g.clock.Read())
			g.mu.Unlock()
		}
	}
}

// try reports whether a caller who joins the back of a tier is served at once.
// Unless the Gate is still calm afterwards, serve must follow.
func (g *Gate) try(tier int, m pace.Moment) (ok bool) {
	if g.calm && m.Late == 0 {
		ok = g.sched.hasToken(tier, m.Now)
	} else {
		ok = g.grant(tier, m).tier == tier
	}
	if ok {
		g.charge(tier, m)
	}
	return ok
}

// serve grants what is due, and sets the alarm for what is not.
func (g *Gate) serve(m pace.Moment) {
	v := g.grant(nobody, m)
	wake := min(v.due, v.deadline)
	if v.tier != nobody {
		v.due, wake = m.Now, min(wake, g.lines[v.tier].backBy)
	}
	g.clock.Expect(v.due)
	g.alarm.Batch(m, wake)
}

// grant serves and sheds waiters until the scheduler has no token, or chooses a
// tier with nobody in line: the caller's, or one whose caller is on its way back.
func (g *Gate) grant(caller int, m pace.Moment) verdict {
	for {
		hold := g.catchingUp(m)
		g.calm = true
		for i := range g.lines {
			l := &g.lines[i]
			now := load{waiting: i == caller || hold && m.Now < l.backBy, oldest: arith.Never}
			if w := l.Front(); w != nil {
				now.waiting, now.oldest = true, w.Value.at
			}
			g.sched.setLoad(i, now, m)
			g.calm = g.calm && !now.waiting
		}
		v := g.sched.next(m.Now, 1, true)
		if v.tier == nobody || g.lines[v.tier].Len() == 0 {
			return v
		}
		l := &g.lines[v.tier]
		w := l.Front()
		l.stats.Waited += m.Now - w.Value.at
		if v.drop {
			l.stats.Dropped++
			w.Wake(sluice.ErrDropped)
		} else {
			g.charge(v.tier, m)
			l.backBy = m.Now + pace.HandOff
			w.Wake(nil)
		}
	}
}

// catchingUp reports that a late timer has left a small batch of tokens. A tier
// that was just served then counts as waiting, or a lone caller in a loop would get
// one token of each batch and see the rest of its share lent away. Beyond two
// hand-offs' worth, tokens are lent all the same, so none goes to waste.
func (g *Gate) catchingUp(m pace.Moment) bool {
	s := g.sched
	if m.Late == 0 {
		return false
	}
	s.used.Advance(s.Total, m.Now, 0, m.Late)
	small, _ := arith.MulDiv(int64(2*pace.HandOff), int64(s.Total.N), 0, int64(s.Total.Per))
	have := s.used.Tokens + int64(s.Burst)
	return 0 < have && have <= small
}

func (g *Gate) charge(tier int, m pace.Moment) {
	g.sched.start(tier, 1, m)
	g.lines[tier].stats.Admitted++
}
