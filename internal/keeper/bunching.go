package keeper

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
	"github.com/sluice/sluice/internal/reserve"
)

// The Store books calls 20 ms apart. If the timer for one is 15 ms late, the next follows it by 5, and a
// server with a bucket of one refuses that. So a Keeper also keeps a schedule of when calls really started.

const (
	// maxCatchUp is how much one gap between evenly spread calls may shrink, to make up for a late timer.
	maxCatchUp = 10 * time.Millisecond
	// Above slowInterval, which is up to 50/s, it shrinks only to the stated interval. nginx with no
	// burst refuses any shorter gap, and at such rates the spare 5% soon makes up for a timer.
	slowInterval = 20 * time.Millisecond
	// strictRate is the fastest stated bucket, in calls a second, that makes up for nothing. At higher
	// rates timers are too coarse, and it would lose much of its rate.
	strictRate = 250
)

// A schedule is a bucket, kept as the time at which it is full again.
type schedule struct {
	limit *reserve.Limit
	kind  scheduleKind
	full  time.Duration
}

type scheduleKind uint8

const (
	strict   scheduleKind = iota // a stated bucket, which gets no late tokens
	spaced                       // spacing, which only bounds each gap
	unshared                     // spacing that is kept here in place of the Store
)

// due returns when n more fit.
func (s *schedule) due(n int64) time.Duration {
	return s.full - s.limit.Refill(max(s.limit.Quota-n, 0))
}

// add charges n, which start to come back at from.
func (s *schedule) add(from time.Duration, n int64) {
	s.full = arith.Add(max(s.full, from), s.limit.Refill(n))
}

// catchUp returns how much one gap between evenly spread calls may shrink.
func catchUp(spacing *reserve.Limit) time.Duration {
	if interval := spacing.Refill(1); interval > slowInterval {
		return min(interval/marginShare, maxCatchUp)
	}
	return maxCatchUp
}

// isStrict reports whether a stated bucket gets no late tokens.
func (p *Plan) isStrict(l *reserve.Limit) bool {
	return p.margin >= 0 && !arith.Faster(l.Rate, arith.Rate{N: strictRate, Per: time.Second})
}

// schedules returns those that a Keeper with the given limits of its own needs.
func (p *Plan) schedules(t *terms) (schedules []schedule) {
	for i := range t.List {
		l := &t.List[i]
		if t.units[i] != Calls || l.Algorithm != reserve.TokenBucket {
			continue
		}
		if t.Roles[i] == line.Spacing {
			if l.Quota == 1 && l.Refill(1) > catchUp(l) {
				schedules = append(schedules, schedule{limit: l, kind: spaced})
			}
			continue
		}
		if p.isStrict(l) && l.Margin < 2*pace.MaxLate { // a larger Margin has room for a late timer
			schedules = append(schedules, schedule{limit: l, kind: strict})
		}
	}
	for i := range t.unshared {
		schedules = append(schedules, schedule{limit: &t.unshared[i], kind: unshared})
	}
	return schedules
}

// nextStart returns when the schedules of k and its ancestors let so many calls start.
func (k *Keeper) nextStart(calls int64) (at time.Duration) {
	for a := k; a != nil && calls > 0; a = a.parent {
		for i := range a.starts {
			at = max(at, a.starts[i].due(calls))
		}
	}
	return at
}

// startsWithin returns the most calls that the schedules let start in a span of time, where the Store does not see to that.
func (k *Keeper) startsWithin(span time.Duration) int64 {
	most := int64(math.MaxInt64)
	for a := k; a != nil; a = a.parent {
		for _, s := range a.starts {
			if s.kind == unshared {
				most = min(most, s.limit.Quota+arith.Earned(s.limit.Rate, span))
			}
		}
	}
	return most
}

func (k *Keeper) noteStart(m pace.Moment, calls int64) {
	for a := k; a != nil && calls > 0; a = a.parent {
		for i := range a.starts {
			switch s := &a.starts[i]; s.kind {
			case strict:
				s.add(m.Now+s.limit.Margin, calls)
			case spaced:
				s.full = 0
				s.add(m.Now-catchUp(s.limit), 1)
			case unshared:
				s.add(m.Now-min(m.Late, maxCatchUp), calls)
			}
		}
	}
}

// noteReturn takes back the start of calls that were not made.
func (k *Keeper) noteReturn(calls int64) {
	for a := k; a != nil; a = a.parent {
		for i := range a.starts {
			s := &a.starts[i]
			s.full = max(s.full-s.limit.Refill(calls)-s.limit.Margin, 0)
		}
	}
}
