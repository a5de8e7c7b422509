package adapt

const (
	// strikesToBlame is how many times an item is refused among accepted calls before that
	// uses its Attempts. Twice is often chance, while a rate that has overshot is coming down.
	strikesToBlame = 3
	// acceptedPerRefusal is how many calls must be accepted for each fresh item refused, for
	// the upstream to count as open. Other bad items, and noise, stay under this.
	acceptedPerRefusal = 8
	// mostDoublings bounds Verdict.Behind, so that a retry is not put off for ever.
	mostDoublings = 6
)

// History is kept with an item between its tries. It is zero for a fresh item.
type History struct {
	seq             int64  // of its last refused try
	accepted, fresh uint32 // items.accepted and items.fresh at that refusal
	ordinal         uint32 // items.fresh at its first refusal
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
	rateBefore      bound  // the rate before the latest run of first refusals
	refusing        bool   // that run goes on: no call has been accepted since
}

func (s *items) accept(call Call) {
	s.newest = max(s.newest, call.seq)
	s.accepted++
	s.refusing = false
}

// judge updates h, and reports whether the item is at fault for its refusal, which then
// says nothing of the limit.
func (c *Controller) judge(call Call, h *History) (v Verdict, atFault bool) {
	s := &c.items
	if h.refusals == 0 {
		s.fresh++
		h.ordinal = s.fresh
		if !s.refusing {
			s.refusing, s.rateBefore = true, c.rate
		}
	} else {
		// Behind the calls in flight too, so that some are answered before its next try.
		v.Behind = c.flying + 1<<h.refusals
		open := s.fresh-h.fresh <= (s.accepted-h.accepted)/acceptedPerRefusal
		atFault = open && (s.newest > h.seq || h.strikes > 0)
	}
	if atFault {
		if h.strikes == 0 && h.ordinal == s.fresh && s.rateBefore.value > c.rate.value {
			c.rate = s.rateBefore // no item was refused after it, so the cuts were not for a limit
			c.clampRate()
		}
		h.strikes = min(h.strikes+1, strikesToBlame)
		v.UsesAttempt = h.strikes == strikesToBlame
	}
	h.seq, h.accepted, h.fresh = call.seq, s.accepted, s.fresh
	h.refusals = min(h.refusals+1, mostDoublings)
	return v, atFault
}
