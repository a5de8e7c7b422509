package limit

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/reserve"
)

// segments is how many parts a SlidingWindow divides its period into. A token is
// held for at most one part too long, so a greedy caller gets 40/41 of the rate,
// and a client that keeps evenly to 95% is never refused.
const segments = 40

// A Window is the count of the three window algorithms: a queue of marks, each a
// batch of tokens that come back together. The zero window is empty. The
// algorithms differ only in when the tokens of a charge at time t come back:
//
//   - FixedWindow: at the next multiple of Per after t, or a calendar's next edge.
//     There is one mark, or two when a margin reaches into the next window.
//   - SlidingLog: at t+Per. There is a mark for each distinct t.
//   - SlidingWindow: at t+Per too, but time is cut into segments of Per/40
//     (rounded down) from the Unix epoch, and if the newest mark falls in the
//     same segment as t+Per, it is moved to t+Per and takes the new tokens. So
//     there are about 41 marks at most, and no token comes back early.
//
// The usual sliding window, which weighs the previous window's total, is smaller
// but lets nearly 2N through when traffic is bunched.
//
// The marks are a slice rather than a ring, so that any number of them can leave
// at once, and a copy of a window can be charged without harm to the original.
type Window struct {
	older    []Mark
	newest   Mark   // apart from older, so that one mark needs no allocation
	released uint64 // the total of the last mark that has come back
}

// A Mark is a batch of tokens that come back together.
type Mark struct {
	back  time.Duration // when its tokens are free again
	total uint64        // the tokens of this mark and all before it; may wrap
}

// Advance releases the tokens that are back by now, and returns those in use.
func (w *Window) Advance(now time.Duration) int64 {
	if w.newest.back <= now {
		*w = Window{}
	} else if len(w.older) > 0 && w.older[0].back <= now {
		gone := w.search(func(m Mark) bool { return m.back > now })
		w.released, w.older = w.older[gone-1].total, w.older[gone:]
	}
	return w.used()
}

func (w *Window) used() int64 { return int64(w.newest.total - w.released) }

// Due returns the first time at which at most level tokens are in use.
func (w *Window) Due(level int64) time.Duration {
	enough := func(m Mark) bool { return w.newest.total-m.total <= uint64(level) }
	if enough(Mark{total: w.released}) {
		return 0
	}
	if level > 0 {
		if i := w.search(enough); i < len(w.older) {
			return w.older[i].back
		}
	}
	return w.newest.back
}

// search returns the index of the first of the older marks that passes, or their
// number. It gallops, because the answer is nearly always at the front.
func (w *Window) search(passes func(Mark) bool) int {
	lo, hi := 0, 0
	for hi < len(w.older) && !passes(w.older[hi]) {
		lo, hi = hi+1, 2*hi+1
	}
	if hi = min(hi, len(w.older)); lo == hi {
		return lo
	}
	return lo + sort.Search(hi-lo, func(i int) bool { return passes(w.older[lo+i]) })
}

// Charge charges n under l, at the given time.
func (w *Window) Charge(l *sluice.Limit, at time.Duration, n int64) {
	converted := reserve.Limit{Algorithm: reserve.Algorithm(l.Algorithm), Rate: l.Rate}
	if calendar.Applies(l.Zone, l.Rate.Per) { // Convert would add 15 ns to every Take
		converted = Convert("", l)
	}
	w.ChargeUnder(&converted, at, n)
}

// ChargeUnder is Charge, for a limit that has been converted.
func (w *Window) ChargeUnder(l *reserve.Limit, at time.Duration, n int64) {
	var segment time.Duration
	if l.Algorithm == reserve.SlidingWindow {
		segment = l.Rate.Per / segments
	}
	w.add(backAt(l, at), segment, min(n, math.MaxInt64-w.used()))
}

// backAt returns when a window gives back the tokens of a charge at the given time.
func backAt(l *reserve.Limit, at time.Duration) time.Duration {
	switch {
	case l.Zone != nil:
		return calendar.Next(l.Zone, l.Rate.Per, at)
	case l.Algorithm == reserve.FixedWindow:
		at -= at % l.Rate.Per
	}
	return arith.Add(at, l.Rate.Per)
}

// add puts n tokens in use until back, or as long as those of the newest mark.
func (w *Window) add(back, segment time.Duration, n int64) {
	if back > w.newest.back {
		if joins := segment > 0 && back-back%segment <= w.newest.back; !joins && w.used() > 0 {
			if len(w.older) == cap(w.older) {
				w.older = slices.Grow(w.older, max(len(w.older), 4))
			}
			w.older = append(w.older, w.newest)
		}
		w.newest.back = back
	}
	w.newest.total += uint64(n)
}

// remove takes up to n tokens from the first mark that lasts until back. If they were
// put in a later mark, others' tokens take their place there, which is safe.
func (w *Window) remove(back time.Duration, n int64) {
	if w.newest.back < back {
		return
	}
	i := w.search(func(m Mark) bool { return m.back >= back })
	before, own := w.released, w.newest.total
	if i > 0 {
		before = w.older[i-1].total
	}
	if i < len(w.older) {
		own = w.older[i].total
	}
	gone := min(uint64(n), own-before)
	w.newest.total -= gone
	for j := range w.older[i:] {
		w.older[i+j].total -= gone
	}
	switch {
	case gone < own-before:
	case i < len(w.older):
		w.older = slices.Delete(w.older, i, i+1)
	case i > 0:
		w.newest, w.older = w.older[i-1], w.older[:i-1]
	default:
		*w = Window{}
	}
}

// Newest returns the mark that Undo needs to take back the next charge.
func (w *Window) Newest() Mark { return w.newest }

// Undo takes back the latest charge, given the newest mark from before it.
func (w *Window) Undo(before Mark) {
	if last := len(w.older) - 1; last >= 0 && w.older[last] == before {
		w.older = w.older[:last]
	}
	w.newest = before
}
