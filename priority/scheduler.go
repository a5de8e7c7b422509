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
			m.Slack = 0 // it was other tiers that a late timer kept waiting
		}
		t.used.Advance(cfg.Max, m.Now, t.ceiling(), m.Slack)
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

// hasToken reports whether tier i may start now, if no other tier wants to.
func (s *scheduler) hasToken(i int, now time.Duration) bool {
	return tokenAt(&s.used, s.Total, s.Burst) <= now && tokenAt(&s.tiers[i].used, s.Tiers[i].Max, s.Tiers[i].Burst) <= now
}

// readyAt returns when tier i's own limits let it start, or Never.
func (s *scheduler) readyAt(i int) time.Duration {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if !t.wants(cfg.Workers) {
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
	for i := range n {
		if at := max(s.readyAt(i), token); at > now {
			due = min(due, at)
		} else if tier == nobody || s.overtakes(i, tier, now) {
			tier = i
		}
	}
	if tier != nobody {
		due = arith.Never
	}
	return tier, due
}

// overtakes reports whether a lower tier goes before a higher one, both being ready.
//
// A tier keeps only one token above its Burst, so it cannot make up for a wait past
// its next token. Where that would cost it what it is promised, the nearer deadline
// goes first: by rank alone, a fast tier under several slow ones would fall short
// whenever their turns coincide.
func (s *scheduler) overtakes(low, high int, now time.Duration) bool {
	if s.ample {
		if l, h := s.nextToken(low), s.nextToken(high); min(l, h) >= now {
			return l < h
		}
	}
	owed := s.tiers[low].credit >= oneStart
	if owed && s.tiers[high].credit >= oneStart {
		return s.capped && s.patience(low) < s.patience(high)
	}
	return owed
}

// nextToken returns when a tier that had to wait for its own Max gets the token
// after that one. For any other tier it returns a time long past.
func (s *scheduler) nextToken(i int) time.Duration {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if t.used.Tokens+int64(cfg.Burst) > 0 {
		return -1
	}
	return t.used.Due(cfg.Max, int64(2-cfg.Burst))
}

// patience returns how many starts go by before tier i is owed two.
func (s *scheduler) patience(i int) int64 {
	return max(savedStarts-s.tiers[i].credit, 0) / s.shares[i]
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
