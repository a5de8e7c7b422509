package priority

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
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
	token := s.used.TokenAt(s.Total, s.Burst)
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
