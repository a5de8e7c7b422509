package keeper

import (
	"cmp"
	"time"
)

// A successful response may say "Remaining: 0, Reset: 60". For a fixed window that means no more
// calls for a minute. For a bucket it means that the bucket is full in a minute, and has a token
// in a moment. The headers do not say which, but their course does: a window's reset stays where it
// is, while a bucket's moves on by one step with each call.

const (
	// ignoredReset is the longest reset that is not believed: many are rounded to whole seconds.
	ignoredReset = 2 * time.Second
	// resetWobble is how far apart two reports of one reset may be.
	resetWobble = 1500 * time.Millisecond
	// A reset that has stayed while a bucket's would have moved by stillFor is a window's.
	stillFor = 3 * time.Second
)

// Hint is what a successful response says of one of the upstream's counts.
type Hint struct {
	Remaining int
	Size      int // 0 if it does not say
	Reset     time.Duration
}

// Believable reports whether the hint is of any use.
func (h Hint) Believable() bool { return h.Reset > ignoredReset }

// hints is the course of the count that has had the least remaining.
type hints struct {
	reset   time.Duration // on the line's clock
	repeats int           // how many responses have named it again
	room    int           // how many more responses could name it, were it a fixed window's
	largest int           // the most that was ever remaining, plus the call that said so
}

// note returns how long each call takes to come back if the count is a bucket, and whether it is a window instead.
func (s *hints) note(now time.Duration, h Hint, others int) (step time.Duration, window bool) {
	reset := now + h.Reset
	switch {
	case (reset - s.reset).Abs() <= resetWobble:
		s.repeats++
		s.room--
	case s.reset > now: // it moved before it came
		s.reset, s.repeats, s.room = reset, 0, h.Remaining+others
	default: // the next window, perhaps
		s.reset, s.room = reset, h.Remaining+others
	}
	s.largest = max(s.largest, h.Remaining+1)
	step = h.Reset / time.Duration(cmp.Or(h.Size, s.largest))
	// A window that is estimated from two has a reset that stays, but room that comes all the while.
	fixed := s.room >= 0
	return step, fixed && float64(s.repeats)*float64(step) > float64(stillFor)
}

// Heed acts on a believable hint in the call's response. Call it before the Grant ends.
func (g *Grant) Heed(h Hint) {
	k, f := g.keeper, &g.keeper.feedback
	k.lock()
	defer k.unlock()
	h.Reset = min(h.Reset, 100*365*24*time.Hour) // so that no sum overflows
	now := k.line.Now()
	others := f.running - 1 // which the upstream may have yet to count
	step, window := f.hints.note(now, h, others)
	switch {
	case window && h.Remaining <= others:
		f.probe.SendAlone()
		k.pause(h.Reset)
	case h.Remaining == 0:
		f.probe.SendAlone()
		k.pause(g.started + step - now)
	}
}
