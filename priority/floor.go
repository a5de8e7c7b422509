package priority

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/pace"
)

// longestWindow is the longest window in common use.
const longestWindow = time.Minute

// A floor is a Min under a Limiter. Nobody knows what the Limiter will give, so the Min cannot be
// a share of that, and is earned by the clock. The zero floor is never owed anything.
type floor struct {
	saved     limit.Bucket  // at the Min; the starts that may go ahead of higher tiers in a row
	paidUntil time.Duration // a waiting tier has had its Min up to this time
}

func (f *floor) isSet() bool { return f.saved.Rate.N > 0 }

func (f *floor) interval() time.Duration { return f.saved.Rate.Per / time.Duration(f.saved.Rate.N) }

func (f *floor) hasSaved(now time.Duration) bool { return f.saved.TokenAt(savedStarts/oneStart) <= now }

// owedAt returns from when a waiting tier is short of its Min, or Never.
func (f *floor) owedAt() time.Duration {
	if !f.isSet() {
		return arith.Never
	}
	return arith.Add(f.paidUntil, f.interval())
}

// idle notes that the tier has had nothing waiting, and so has no arrears. It keeps half a start,
// or a tier that waits for one item at a time would lose what each start came late by.
func (f *floor) idle(now time.Duration) {
	if f.isSet() {
		f.paidUntil = max(f.paidUntil, now-f.interval()/2)
	}
}

// pay counts a start toward the Min.
//
// A window of 50/s grants all 50 together, and a Min of 10/s needs ten of those. So arrears of up
// to a minute are made up for. For the same reason, starts above the Min count ahead for two
// periods: otherwise a tier that had just had most of a window would be short again at once, and
// take the Headroom too.
func (f *floor) pay(w keeper.Worth, m pace.Moment) {
	if !f.isSet() {
		return
	}
	if f.hasSaved(m.Now) {
		f.saved.Take(m.Now, 0, m.Late)
	}
	pays, ahead := f.interval(), time.Duration(0)
	switch {
	case w.Cost >= pays: // the Min would take the whole Quota, and so counts as half of it
		pays, ahead = arith.Add(w.Cost, w.Cost), arith.Add(w.Whole, w.Whole)
	case w.Window:
		ahead = 2 * min(w.Whole, longestWindow)
	}
	paid := arith.Add(max(f.paidUntil, m.Now-longestWindow), pays)
	f.paidUntil = max(f.paidUntil, min(paid, arith.Add(m.Now, ahead)))
}
