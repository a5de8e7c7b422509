package priority

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/workers"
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
// Under a Limiter a Min is also earned by the clock: see floor.
type scheduler struct {
	plan
	names []string     // of the tiers; they never change, and so need no lock
	used  limit.Bucket // of Total
	tiers []tierState
	last  int // the tier of the latest start

	first firstTier
}

// load is what a tier has to do.
type load struct {
	waiting bool
	running int
}

type tierState struct {
	load
	used   limit.Bucket // of Max
	credit int64        // toward Min, out of oneStart; below 0 if a Gate has let the tier go ahead
	floor  floor
}

// newScheduler checks l. Under a Limiter, it need set no rate.
func newScheduler(l Limits, underLimiter bool) (*scheduler, error) {
	p, err := newPlan(l, underLimiter, check.Rate)
	if err != nil {
		return nil, err
	}
	s := &scheduler{plan: p, tiers: make([]tierState, len(p.Tiers))}
	for _, t := range p.Tiers {
		s.names = append(s.names, t.Name)
	}
	s.apply(p, 0)
	return s, nil
}

// replan changes the limits.
func (s *scheduler) replan(l Limits, m pace.Moment) error {
	p, err := newPlan(l, s.underLimiter, check.RateOrPause)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Tiers, s.Tiers, func(a, b Tier) bool { return a.Name == b.Name }) {
		return check.Invalid("Tiers", "their names and order cannot change")
	}
	s.apply(p, m.Now)
	return nil
}

// apply makes p the plan, and brings each bucket over to its new rate and Burst.
func (s *scheduler) apply(p plan, now time.Duration) {
	s.used.Change(p.Total, p.Burst-s.Burst, now, 0)
	for i := range s.tiers {
		t := &s.tiers[i]
		t.used.Change(p.Tiers[i].Max, p.Tiers[i].Burst-s.Tiers[i].Burst, now, t.ceiling())
		if p.underLimiter {
			t.floor.saved.Change(p.Tiers[i].Min, 0, now, 0)
		}
		if p.shares[i] == 0 {
			t.credit = 0
		}
	}
	s.plan = p
}

func (s *scheduler) find(name string) (int, error) {
	i := slices.Index(s.names, name)
	if i < 0 {
		return 0, check.Invalid("tier", fmt.Sprintf("there is none named %q", name))
	}
	return i, nil
}

// Rate implements workers.Scheduler.
func (s *scheduler) Rate() sluice.Rate { return s.Total }

// ceiling lets a tier that waits keep one token above its Burst.
func (t *tierState) ceiling() int64 {
	if t.waiting {
		return 1
	}
	return 0
}

// wants reports that the tier has an item, and room for it under its Workers.
func (l load) wants(workers int) bool { return l.waiting && (workers == 0 || l.running < workers) }

// SetLoad notes what tier i has to do. If that starts or ends a wait, it first refills the tier's
// bucket, since the time so far counts under the old ceiling.
func (s *scheduler) SetLoad(i int, waiting bool, running int, m pace.Moment) {
	t, cfg, l := &s.tiers[i], &s.Tiers[i], load{waiting, running}
	wanted := t.wants(cfg.Workers)
	if t.waiting != l.waiting || wanted != l.wants(cfg.Workers) {
		if !wanted && m.Late > 0 && m.Now-t.used.At >= pace.Grace(cfg.Max) {
			m.Late = 0 // it was other tiers that a late timer kept waiting
		}
		t.used.Advance(m.Now, t.ceiling(), m.Late)
	}
	if !t.waiting {
		t.floor.idle(m.Now)
	}
	arrives := i == 0 && waiting && !t.waiting
	t.load = l
	if arrives {
		s.first.arrived(m.Now, s.running(0))
	}
}

// hasToken reports whether tier i may start now, if no other tier wants to.
func (s *scheduler) hasToken(i int, now time.Duration) bool {
	return s.used.TokenAt(s.Burst) <= now && s.tiers[i].used.TokenAt(s.Tiers[i].Burst) <= now
}

// readyAt returns when tier i's own limits let it start, or Never.
func (s *scheduler) readyAt(i int) time.Duration {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if !t.wants(cfg.Workers) {
		return arith.Never
	}
	return t.used.TokenAt(cfg.Burst)
}

// Start charges tier i for the start that Next has just allowed.
//
// A start that waited for nothing (it is Easy) took nothing from the other tiers, and so earns
// them no credit.
func (s *scheduler) Start(i, workerCount int, start workers.Start, m pace.Moment) {
	if i == 0 {
		start.Easy = s.first.started(start, workerCount, m.Now)
	}
	if !start.Easy {
		s.earn(m.Now, s.contenders(workerCount))
	}
	t := &s.tiers[i]
	t.credit = max(t.credit-oneStart, min(t.credit, 0)) // a start above its Min is no debt
	t.floor.pay(start.Worth, m)
	s.last = i
	t.used.Take(m.Now, t.ceiling(), m.Late)
	s.used.Take(m.Now, 0, m.Late)
}

// earn gives each tier its share of one start, which only the first n tiers could have had.
//
// A start on the worker that is kept for the first tier earns nothing while a lower tier
// has credit that it cannot spend. Otherwise the second tier would be within its Min
// whenever a shared worker came free, and the third would starve.
func (s *scheduler) earn(now time.Duration, n int) {
	for i := n; i < len(s.tiers); i++ {
		if s.tiers[i].credit >= savedStarts && s.readyAt(i) <= now {
			return
		}
	}
	for i := range s.tiers {
		t := &s.tiers[i]
		t.credit += s.shares[i]
		if t.credit > savedStarts && s.readyAt(i) > now {
			t.credit = savedStarts
		}
	}
}
