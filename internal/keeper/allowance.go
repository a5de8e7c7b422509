package keeper

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxAllowances is how many of an upstream's counts are followed at once.
	maxAllowances = 4
	// resetWobble is how far apart two reports of one reset may be: many are whole seconds.
	resetWobble = 2 * time.Second
)

// An allowance is what the upstream has said is left of one of its counts.
type allowance struct {
	left    int // for the calls in flight and those to come
	until   time.Duration
	through uint64 // the last call that started before this was heard
	counts  uint64 // the latest call that reported it
}

// allowances tell the upstream's counts apart by their resets.
type allowances []allowance

// report notes that the answer to a call, which has yet to be spent, said that n more
// may start before until. started is the number of the latest call.
//
// Calls that overlap may be answered in any order, and the least that any of them reports
// counts them all. Only a call that started after a report was heard can raise it.
func (as *allowances) report(call, started uint64, n int, until time.Duration) {
	heard := allowance{n + 1, until, started, call}
	i := slices.IndexFunc(*as, func(a allowance) bool { return (a.until - until).Abs() <= resetWobble })
	switch {
	case i >= 0 && call <= (*as)[i].through && n >= (*as)[i].left:
		if a := &(*as)[i]; a.counts != call {
			a.left, a.counts = a.left+1, call // spend is about to count it again
		}
	case i >= 0:
		(*as)[i] = heard
	default:
		*as = append(*as, heard)
		slices.SortFunc(*as, func(a, b allowance) int { return cmp.Compare(a.left, b.left) })
		*as = (*as)[:min(len(*as), maxAllowances)]
	}
}

// spend counts a call that has ended, and forgets what has been reset.
func (as *allowances) spend(now time.Duration) {
	*as = slices.DeleteFunc(*as, func(a allowance) bool { return a.until <= now })
	for i := range *as {
		(*as)[i].left--
	}
}

// spentUntil returns the last reset of those that have at most so many calls left, or 0.
func (as allowances) spentUntil(calls int) (until time.Duration) {
	for _, a := range as {
		if a.left <= calls {
			until = max(until, a.until)
		}
	}
	return until
}
