package limit

import (
	"iter"
	"time"

	"github.com/sluice/sluice/internal/reserve"
)

// This file is for a Store that writes its counts down, and reads the time from a wall clock.

// Marks yields when each batch of the tokens in use comes back, and its size, the earliest first.
func (w *Window) Marks() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		before := w.released
		for _, m := range w.older {
			if !yield(m.back, int64(m.total-before)) {
				return
			}
			before = m.total
		}
		if w.newest.total != before {
			yield(w.newest.back, int64(w.newest.total-before))
		}
	}
}

// AddMark puts n tokens in use until back. Called with what Marks yielded, it rebuilds a window.
func (w *Window) AddMark(back time.Duration, n int64) { w.add(back, 0, n) }

// MoveBack follows a clock that has stepped back from one time to another, so that each wait stays
// as long as it was. A fixed window must still end on an edge, so it ends on the next after that.
// Of l it needs only what names the count.
func (a Account) MoveBack(l *reserve.Limit, from, to time.Duration) {
	a.Advance(from)
	move := func(t time.Duration) time.Duration { return max(t-(from-to), 1) }
	if a.Bucket != nil {
		a.Bucket.At = to
	} else {
		var moved Window
		for back, n := range a.Window.Marks() {
			back = move(back)
			if l.Algorithm == reserve.FixedWindow {
				back = backAt(l, back-1)
			}
			moved.AddMark(back, n)
		}
		*a.Window = moved
	}
	n := a.Notes
	if n == nil {
		return
	}
	for _, t := range []*time.Duration{&n.Since, &n.End, &n.Hold.Ticket, &n.Hold.Until} {
		if *t != 0 { // which means none
			*t = move(*t)
		}
	}
	for i := range n.Lows {
		n.Lows[i].Start = move(n.Lows[i].Start)
	}
}
