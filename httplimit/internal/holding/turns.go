package holding

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/pace"
)

// turns is the line.Supply for a Store that cannot give a charge back, such as a user's
// own or one that is failing. If a line charged it for one rule and another rule then
// refused, that quota would be lost. So the line only says whose turn it is, and
// that request puts all its claims to the Store together.
//
// Turns go in rounds. A round is the first in line, and as many more as the quota
// left after the last round covers: one at a time, a line would move no faster than
// round trips to the Store, whatever the rate.
type turns struct {
	refundable bool // as in Want

	due   time.Duration // of the next round
	out   int           // the turns of this round that have not ended
	spare int64         // the cost that may still join this round
	left  int64         // the least quota that the Store has reported in it, or unknown

	// outdated says that a refund has come during this round, maybe after the Store refused.
	outdated bool
}

const unknown = math.MaxInt64

func (s *turns) Offer(_ pace.Moment, t *line.Ticket) line.Offer {
	o := line.Offer{Due: s.due, Least: s.due, Chore: arith.Never, Limit: -1}
	if s.out > 0 && t.Cost[0] > s.spare {
		o.Due = arith.Never
	}
	return o
}

func (s *turns) Take(_ pace.Moment, t *line.Ticket) {
	if s.out == 0 { // a new round
		s.spare, s.left, s.outdated = s.left, unknown, false
		if s.spare == unknown {
			s.spare = 0
		}
	}
	s.out++
	s.spare -= t.Cost[0]
}

// hear takes in the Store's answer to a request that had a turn.
func (s *turns) hear(now time.Duration, d sluice.Decision) {
	s.spare, s.left = 0, min(s.left, int64(d.Remaining))
	if d.RetryAfter > 0 && !s.outdated {
		s.refused(now, d.RetryAfter)
	}
}

// refunded makes the next round due at once, whatever this one still hears.
func (s *turns) refunded() { s.due, s.outdated = 0, true }

// refused puts the next round off. If another server may refund a charge meanwhile,
// that is for a second at most, as in a line that charges the Store itself.
func (s *turns) refused(now, wait time.Duration) {
	if s.refundable {
		wait = min(wait, booking.Renew)
	}
	s.due = arith.Add(now, wait)
}

func (*turns) Rest(pace.Moment) time.Duration          { return arith.Never }
func (*turns) Correct(pace.Moment, booking.Correction) {}
func (*turns) Change(pace.Moment, []booking.Limit)     {}
