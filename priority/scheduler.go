package priority

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
)

// savedStarts is the most Min credit that a tier keeps while it cannot use it.
const savedStarts = 2 * oneStart

// scheduler decides which tier goes next, for both Dispatcher and Gate. It is a
// function of the times and loads that it is handed: it reads no clock, holds no
// lock and knows no items.
//
// Min credit is earned by starts, not by the clock: each start gives every tier
// its share of one. While Total is in full use the two agree, and while it is not,
// a tier under its Max is served anyway. But when workers are short, credit by the
// clock would keep the first tier within its Min for ever, and starve the rest.
type scheduler struct {
	plan
	used  arith.Balance // of Total, with a ceiling of 0
	tiers []tierState
}

// load is what a tier has to do.
type load struct {
	waiting bool
	oldest  time.Duration // since when its first item has waited, or Never
	running int
}

type tierState struct {
	load
	used   arith.Balance // of Max
	credit int64         // toward Min, out of oneStart
}

// nobody is the index of no tier.
const nobody = -1

// verdict is the scheduler's answer. A time that does not apply is arith.Never.
type verdict struct {
	tier     int           // whose first item starts now, or nobody
	drop     bool          // that item is shed instead
	due      time.Duration // when a start becomes possible, if none is now
	deadline time.Duration // when the next item passes its MaxWait
}

func newScheduler(l Limits) (*scheduler, error) {
	p, err := newPlan(l, check.Rate)
	if err != nil {
		return nil, err
	}
	return &scheduler{plan: p, tiers: make([]tierState, len(p.Tiers))}, nil
}

// replan changes the limits. What each tier has used still counts.
func (s *scheduler) replan(l Limits, m pace.Moment) error {
	p, err := newPlan(l, check.RateOrPause)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Tiers, s.Tiers, func(a, b Tier) bool { return a.Name == b.Name }) {
		return check.Invalid("Tiers", "their names and order cannot change")
	}
	s.used.Change(s.Total, p.Total, m.Now, 0)
	for i := range s.tiers {
		t := &s.tiers[i]
		t.used.Change(s.Tiers[i].Max, p.Tiers[i].Max, m.Now, t.ceiling())
		if p.shares[i] == 0 {
			t.credit = 0
		}
	}
	s.plan = p
	return nil
}

func (s *scheduler) find(name string) (int, error) {
	for i := range s.Tiers {
		if s.Tiers[i].Name == name {
			return i, nil
		}
	}
	return 0, check.Invalid("tier", fmt.Sprintf("there is none named %q", name))
}

// ceiling lets a tier that waits keep one token above its Burst.
func (t *tierState) ceiling() int64 {
	if t.waiting {
		return 1
	}
	return 0
}

func (s *scheduler) setLoad(i int, l load, m pace.Moment) {
	t := &s.tiers[i]
	if t.waiting != l.waiting {
		t.used.Advance(s.Tiers[i].Max, m.Now, t.ceiling(), m.Slack)
	}
	t.load = l
}

// tokenAt returns when a bucket has a token.
func tokenAt(used *arith.Balance, r sluice.Rate, burst int) time.Duration {
	if r.N == 0 {
		return arith.Never
	}
	return used.Due(r, int64(1-burst))
}

// readyAt returns when tier i's own limits let it start, or Never.
func (s *scheduler) readyAt(i int) time.Duration {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if !t.waiting || cfg.Workers > 0 && t.running >= cfg.Workers {
		return arith.Never
	}
	return tokenAt(&t.used, cfg.Max, cfg.Burst)
}

// contenders returns how many tiers, from the top, may take the next worker.
func (s *scheduler) contenders(workers int) int {
	lower := 0
	for i := 1; i < len(s.tiers); i++ {
		lower += s.tiers[i].running
	}
	if workers > 1 && lower >= workers-1 {
		return 1
	}
	return len(s.tiers)
}

// next says what happens now. Nothing starts unless a worker is free.
func (s *scheduler) next(now time.Duration, workers int, free bool) verdict {
	v, overdue := verdict{tier: nobody, due: arith.Never, deadline: arith.Never}, nobody
	for i := range s.tiers {
		if t, limit := &s.tiers[i], s.Tiers[i].MaxWait; t.waiting && limit > 0 {
			if at := arith.Add(t.oldest, limit); at < v.deadline {
				v.deadline, overdue = at, i
			}
		}
	}
	if free && v.deadline >= now { // an item may still start on its deadline
		v.tier, v.due = s.pick(now, s.contenders(workers))
	}
	if v.tier == nobody && v.deadline <= now {
		v.tier, v.drop = overdue, true
	}
	return v
}

// pick chooses among the first n tiers, or says when there will be a choice.
func (s *scheduler) pick(now time.Duration, n int) (tier int, due time.Duration) {
	token := tokenAt(&s.used, s.Total, s.Burst)
	tier, due = nobody, arith.Never
	pressed := false
	for i := range n {
		switch at := max(s.readyAt(i), token); {
		case at > now:
			due = min(due, at)
		case s.tiers[i].credit >= oneStart:
			return i, arith.Never
		case !pressed:
			if pressed = s.ample && s.aboutToSpill(i, now); pressed || tier == nobody {
				tier = i
			}
		}
	}
	if tier != nobody {
		due = arith.Never
	}
	return tier, due
}

// aboutToSpill reports that tier i loses part of its Max unless it gets this very
// token. Where Total covers every Max, such a tier may borrow ahead of a higher
// one: by rank alone, a fast tier under two slow ones would miss its own limit.
func (s *scheduler) aboutToSpill(i int, now time.Duration) bool {
	full := s.tiers[i].used.Due(s.Tiers[i].Max, 1)
	return full >= now && full-now < s.Total.Per/time.Duration(s.Total.N)
}

// start charges tier i for the start that next has just allowed.
func (s *scheduler) start(i, workers int, m pace.Moment) {
	s.earn(m.Now, s.contenders(workers))
	t := &s.tiers[i]
	t.credit = max(t.credit-oneStart, 0)
	t.used.Advance(s.Tiers[i].Max, m.Now, t.ceiling(), m.Slack)
	t.used.Tokens--
	s.used.Advance(s.Total, m.Now, 0, m.Slack)
	s.used.Tokens--
}

// earn gives each tier its share of one start, for which the first n contended.
func (s *scheduler) earn(now time.Duration, n int) {
	for i := n; i < len(s.tiers); i++ {
		if s.tiers[i].credit >= savedStarts && s.readyAt(i) <= now {
			// Earning on the first tier's own worker would keep the second within
			// its Min whenever a shared worker came free, and starve the third.
			return
		}
	}
	for i := range s.tiers {
		t := &s.tiers[i]
		if t.credit += s.shares[i]; t.credit > savedStarts && s.readyAt(i) > now {
			t.credit = savedStarts
		}
	}
}
