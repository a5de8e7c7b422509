package priority

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// nobody is the index of no tier.
const nobody = -1

// running returns how many items are running in the tiers from the given one down.
func (s *scheduler) running(from int) (n int) {
	for i := from; i < len(s.tiers); i++ {
		n += s.tiers[i].running
	}
	return n
}

// contenders returns how many tiers, from the top, may take the next worker.
// The lower tiers together leave one of the workers to the first.
func (s *scheduler) contenders(workers int) int {
	if workers > 1 && s.running(1) >= workers-1 {
		return 1
	}
	return len(s.tiers)
}

// Next returns the tier that may start now, or nobody, and when time alone may change that, or Never.
func (s *scheduler) Next(now time.Duration, workers int) (tier int, due time.Duration) {
	token := s.used.TokenAt(s.Burst)
	tier, due = nobody, arith.Never
	for i := range s.contenders(workers) {
		at := max(s.readyAt(i), token)
		if at > now {
			due = min(due, at)
			continue
		}
		if tier == nobody || s.overtakes(i, tier, now) {
			tier = i
		}
		owed := s.tiers[i].floor.owedAt() // from then, it may overtake the one that is chosen now
		if owed > now {
			due = min(due, owed)
		}
	}
	return tier, due
}

// Allows implements workers.Scheduler.
func (s *scheduler) Allows(i int, now time.Duration, workers int) bool {
	return i < s.contenders(workers) && s.readyAt(i) <= now && s.hasToken(i, now)
}

// LeavesHeadroom implements workers.Scheduler. A lower tier does, unless it is short of its Min,
// or was chosen over the first, which is then waiting for it.
func (s *scheduler) LeavesHeadroom(i int, now time.Duration) bool {
	return i > 0 && s.tiers[i].floor.owedAt() > now && s.readyAt(0) > now
}

// overtakes reports whether a lower tier goes before a higher one, both being ready.
//
// A tier keeps only one token above its Burst, so it cannot make up for a wait past
// its next token. Where that would cost it what it is promised, the nearer deadline
// goes first: by rank alone, a fast tier under several slow ones would fall short
// whenever their turns coincide.
func (s *scheduler) overtakes(low, high int, now time.Duration) bool {
	if s.coversEveryMax {
		lowNext, highNext := s.nextToken(low), s.nextToken(high)
		if min(lowNext, highNext) >= now {
			return lowNext < highNext
		}
	}
	lowOwed, highOwed := s.tiers[low].credit >= oneStart, s.tiers[high].credit >= oneStart
	if high == 0 && s.underLimiter && !s.first.isBusy() { // see firstTier
		lowOwed = false
	}
	switch {
	case lowOwed && highOwed:
		return s.capped && s.startsToSpare(low) < s.startsToSpare(high)
	case lowOwed || highOwed:
		return lowOwed
	}
	return s.belowFloor(low, now) && !s.belowFloor(high, now)
}

// belowFloor reports that tier i is owed a start by the clock, and should go before a higher one.
// Beyond its saved tokens it takes turns with them, so that a long pause does not put urgent work last.
func (s *scheduler) belowFloor(i int, now time.Duration) bool {
	f := &s.tiers[i].floor
	return f.owedAt() <= now && (s.last < i || f.hasSaved(now))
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
