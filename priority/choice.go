package priority

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/workers"
)

// nobody is the index of no tier.
const nobody = -1

// verdict is the scheduler's answer. A time that does not apply is arith.Never.
type verdict struct {
	tier     int           // whose first item starts now, or nobody
	drop     bool          // that item is shed instead
	due      time.Duration // when a start becomes possible, if none is now
	deadline time.Duration // when the next item passes its MaxWait
}

// contenders returns how many tiers, from the top, may take the next worker.
// The lower tiers together leave one of the workers to the first.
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

// next says what happens now.
func (s *scheduler) next(now time.Duration, offer workers.Offer) verdict {
	v, overdue := verdict{tier: nobody, due: arith.Never, deadline: arith.Never}, nobody
	for i := range s.tiers {
		if t, limit := &s.tiers[i], s.Tiers[i].MaxWait; limit > 0 {
			if at := arith.Add(t.oldest, limit); at < v.deadline {
				v.deadline, overdue = at, i
			}
		}
	}
	if v.deadline >= now { // an item may still start on its deadline
		from, to := 1, 1
		if offer.To&workers.FirstTier != 0 {
			from = 0
		}
		if offer.To&workers.LowerTiers != 0 {
			to = s.contenders(offer.Workers)
		}
		v.tier, v.due = s.pick(now, from, to)
	}
	if v.tier == nobody && v.deadline <= now {
		v.tier, v.drop = overdue, true
	}
	return v
}

// pick chooses among tiers[from:to], or says when there will be a choice.
func (s *scheduler) pick(now time.Duration, from, to int) (tier int, due time.Duration) {
	token := s.used.TokenAt(s.Burst)
	tier, due = nobody, arith.Never
	for i := from; i < to; i++ {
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
	if s.coversEveryMax {
		if l, h := s.nextToken(low), s.nextToken(high); min(l, h) >= now {
			return l < h
		}
	}
	lowOwed, highOwed := s.tiers[low].credit >= oneStart, s.tiers[high].credit >= oneStart
	switch {
	case lowOwed && highOwed:
		return s.capped && s.startsToSpare(low) < s.startsToSpare(high)
	case lowOwed || highOwed:
		return lowOwed
	}
	return s.belowMin(low, now) && !s.belowMin(high, now)
}

// nextToken returns when a tier that had to wait for its own Max gets the token
// after that one. For any other tier it returns a time long past.
func (s *scheduler) nextToken(i int) time.Duration {
	t, cfg := &s.tiers[i], &s.Tiers[i]
	if t.used.Tokens+int64(cfg.Burst) > 0 {
		return -1
	}
	return t.used.Due(int64(cfg.Burst - 2))
}

// startsToSpare returns how many starts go by before tier i is owed two.
func (s *scheduler) startsToSpare(i int) int64 {
	return max(savedStarts-s.tiers[i].credit, 0) / s.shares[i]
}
