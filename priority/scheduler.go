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

func newScheduler(l Limits) (*scheduler, error) {
	p, err := newPlan(l, check.Rate)
	if err != nil {
		return nil, err
	}
	return &scheduler{plan: p, tiers: make([]tierState, len(p.Tiers))}, nil
}

// replan changes the limits.
func (s *scheduler) replan(l Limits, m pace.Moment) error {
	p, err := newPlan(l, check.RateOrPause)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(p.Tiers, s.Tiers, func(a, b Tier) bool { return a.Name == b.Name }) {
		return check.Invalid("Tiers", "their names and order cannot change")
	}
	change(&s.used, s.Total, p.Total, p.Burst-s.Burst, m.Now, 0)
	for i := range s.tiers {
		t := &s.tiers[i]
		change(&t.used, s.Tiers[i].Max, p.Tiers[i].Max, p.Tiers[i].Burst-s.Tiers[i].Burst, m.Now, t.ceiling())
		if p.shares[i] == 0 {
			t.credit = 0
		}
	}
	s.plan = p
	return nil
}

// change gives a bucket a new rate and size, and keeps the tokens in it that fit.
// Keeping the number used instead would turn a large old Burst into a long stall.
func change(used *arith.Balance, from, to sluice.Rate, growth int, now time.Duration, ceiling int64) {
	used.Change(from, to, now, ceiling)
	if growth != 0 {
		used.Advance(to, now, ceiling, 0)
		used.Tokens = min(used.Tokens-int64(growth), ceiling)
	}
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

// wants reports that the tier has an item, and room for it under its Workers.
func (l load) wants(workers int) bool { return l.waiting && (workers == 0 || l.running < workers) }

func (s *scheduler) setLoad(i int, l load, m pace.Moment) {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if wanted := t.wants(cfg.Workers); t.waiting != l.waiting || wanted != l.wants(cfg.Workers) {
		if !wanted && m.Now-t.used.At >= pace.HandOff {
			m.Late = 0 // it was other tiers that a late timer kept waiting
		}
		t.used.Advance(cfg.Max, m.Now, t.ceiling(), m.Late)
	}
	t.load = l
}

// hasToken reports whether tier i may start now, if no other tier wants to.
func (s *scheduler) hasToken(i int, now time.Duration) bool {
	return s.used.TokenAt(s.Total, s.Burst) <= now && s.tiers[i].used.TokenAt(s.Tiers[i].Max, s.Tiers[i].Burst) <= now
}

// readyAt returns when tier i's own limits let it start, or Never.
func (s *scheduler) readyAt(i int) time.Duration {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if !t.wants(cfg.Workers) {
		return arith.Never
	}
	return t.used.TokenAt(cfg.Max, cfg.Burst)
}

// start charges tier i for the start that next has just allowed.
func (s *scheduler) start(i, workers int, m pace.Moment) {
	s.earn(m.Now, s.contenders(workers))
	t := &s.tiers[i]
	t.credit = max(t.credit-oneStart, 0)
	t.used.Advance(s.Tiers[i].Max, m.Now, t.ceiling(), m.Late)
	t.used.Tokens--
	s.used.Advance(s.Total, m.Now, 0, m.Late)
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
