package priority

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
)

// savedStarts is the most Min credit that a tier keeps while it cannot use it.
const savedStarts = 2 * oneStart

// longestArrears is how far back a Min that is earned by the clock is made up for. It is the
// longest window in common use.
const longestArrears = time.Minute

// scheduler decides which tier goes next, for both Dispatcher and Gate. It is a
// function of the times and loads that it is handed: it reads no clock, holds no
// lock and knows no items.
//
// Min credit is earned by starts, not by the clock: each start gives every tier
// its share of one. While Total is in full use the two agree, and while it is not,
// a tier under its Max is served anyway. But when workers are short, credit by the
// clock would keep the first tier within its Min for ever, and starve the rest.
// Under a Limiter there may be no Total for a Min to be a share of. Then a Min is
// earned by the clock, and yields to the default shares, which every tier gets.
type scheduler struct {
	plan
	used  limit.Bucket // of Total
	tiers []tierState
	last  int // the tier of the latest start
}

// load is what a tier has to do.
type load struct {
	waiting bool
	oldest  time.Duration // since when its first item has waited, or Never
	running int
}

type tierState struct {
	load
	used   limit.Bucket // of Max
	credit int64        // toward Min, out of oneStart; below 0 if a Gate has let the tier go ahead

	// Only if there is no Total.
	floor     limit.Bucket  // of Min
	paidUntil time.Duration // a waiting tier has had its Min up to this time
}

// hasFloorToken and minInterval are for a tier whose floor has a rate.
func (t *tierState) hasFloorToken(now time.Duration) bool {
	return t.floor.TokenAt(savedStarts/oneStart) <= now
}

func (t *tierState) minInterval() time.Duration {
	return t.floor.Rate.Per / time.Duration(t.floor.Rate.N)
}

// belowMin reports that tier i is owed a start by the clock.
//
// The floor saves only two tokens, but a window of 50/s grants all 50 together, and a Min
// of 10/s needs ten of those. So a tier that is in arrears also gets a start after each one
// of a higher tier. Taking turns keeps a long pause from putting urgent work last.
func (s *scheduler) belowMin(i int, now time.Duration) bool {
	t := &s.tiers[i]
	return t.floor.Rate.N > 0 && (t.hasFloorToken(now) || s.last < i && now-t.paidUntil >= t.minInterval())
}

// payMin counts a start toward a Min that is earned by the clock.
func (t *tierState) payMin(m pace.Moment) {
	if t.hasFloorToken(m.Now) {
		t.floor.Take(m.Now, 0, m.Late)
	}
	t.paidUntil = min(arith.Add(max(t.paidUntil, m.Now-longestArrears), t.minInterval()), m.Now)
}

// newScheduler checks l. Under a Limiter, it need set no rate.
func newScheduler(l Limits, underLimiter bool) (*scheduler, error) {
	p, err := newPlan(l, underLimiter, check.Rate)
	if err != nil {
		return nil, err
	}
	s := &scheduler{plan: p, tiers: make([]tierState, len(p.Tiers))}
	for i := range s.tiers {
		s.tiers[i].oldest = arith.Never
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

func (s *scheduler) apply(p plan, now time.Duration) {
	s.used.Change(p.Total, p.Burst-s.Burst, now, 0)
	for i := range s.tiers {
		t := &s.tiers[i]
		t.used.Change(p.Tiers[i].Max, p.Tiers[i].Burst-s.Tiers[i].Burst, now, t.ceiling())
		if p.Total.Per == 0 {
			t.floor.Change(p.Tiers[i].Min, 0, now, 0)
		} else {
			t.floor = limit.Bucket{}
		}
		if p.shares[i] == 0 {
			t.credit = 0
		}
	}
	s.plan = p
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

// setLoad notes what tier i has to do. If that starts or ends a wait, it first refills the tier's
// bucket, since the time so far counts under the old ceiling.
func (s *scheduler) setLoad(i int, l load, m pace.Moment) {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if wanted := t.wants(cfg.Workers); t.waiting != l.waiting || wanted != l.wants(cfg.Workers) {
		if !wanted && m.Late > 0 && m.Now-t.used.At >= pace.Grace(cfg.Max) {
			m.Late = 0 // it was other tiers that a late timer kept waiting
		}
		t.used.Advance(m.Now, t.ceiling(), m.Late)
	}
	if !t.waiting {
		t.paidUntil = m.Now
	}
	t.load = l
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

// start charges tier i for the start that next has just allowed.
func (s *scheduler) start(i, workers int, m pace.Moment) {
	s.earn(m.Now, s.contenders(workers))
	t := &s.tiers[i]
	t.credit = max(t.credit-oneStart, min(t.credit, 0)) // a start above its Min is no debt
	if t.floor.Rate.N > 0 {
		t.payMin(m)
	}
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
