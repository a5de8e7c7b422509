package adapt

const (
	// convicted is how many times an item is refused among accepted calls before that
	// uses its Attempts. Once may be chance: somebody is always the first to meet a limit.
	convicted = 2
	// fewRefused is how many calls must be accepted for each fresh item refused, for
	// the upstream to count as open. Other bad items, and noise, stay under this.
	fewRefused = 8
	// furthest is the most doublings of Verdict.Behind.
	furthest = 6
)

// History is kept with an item between its tries. It is zero for a fresh item.
type History struct {
	seq             int64  // of its last refused try
	accepted, fresh uint32 // the counts in items, then
	refusals        uint8
	strikes         uint8 // refusals that the limit does not explain
}

// Verdict says what to do with an item that was refused.
type Verdict struct {
	UsesAttempt bool
	Behind      int // how many other items should go before its next try
}

// items tells an item that is always refused from an upstream at its limit.
type items struct {
	newest          int64  // the latest call to have been accepted
	accepted, fresh uint32 // calls accepted, and items refused for the first time; they wrap
}

func (s *items) accept(call Call) {
	s.newest = max(s.newest, call.seq)
	s.accepted++
}

// refuse updates h, and reports whether the item is suspect: then its refusal says
// nothing of the limit.
func (s *items) refuse(call Call, h *History, flying int) (v Verdict, suspect bool) {
	if h.refusals == 0 {
		s.fresh++
	} else {
		// Behind the calls in flight too, so that some are answered before its next try.
		v.Behind = flying + 1<<h.refusals
		open := s.fresh-h.fresh <= (s.accepted-h.accepted)/fewRefused
		suspect = open && (s.newest > h.seq || h.strikes > 0)
	}
	if suspect {
		h.strikes = min(h.strikes+1, convicted)
		v.UsesAttempt = h.strikes == convicted
	}
	h.seq, h.accepted, h.fresh = call.seq, s.accepted, s.fresh
	h.refusals = min(h.refusals+1, furthest)
	return v, suspect
}
