package adapt

import "math"

const (
	// margin is how far under its estimate of the limit a cut lands. Most of a run is
	// spent there, so this is also the least share of the limit that goes unused.
	margin = 0.02
	// longestHold is how long a bound stays put after a cut. Each try for more ends in a
	// few refusals, or a pause of a second, which this keeps to a few percent.
	longestHold = 20.0
	// horizon is the time in which growth gets e times faster. A limit that has
	// risen fourfold is then found about a minute after the last cut.
	horizon = 8.0
	// quickestDoubling slows the start when answers are quick. An upstream that counts
	// by the second needs about this long to show that it is being overrun.
	quickestDoubling = 0.6
)

// A bound is an upper limit that is cut on bad news, and otherwise grows.
//
// Cut from 102 to 100, it holds for 20 s, is back at 102 some 17 s later, and at 200 half
// a minute after that. So it spends most of its time just under a limit that stays put.
type bound struct {
	value float64
	speed float64 // growth a second, as a share of value; infinite until the first cut
	hold  float64 // time left before it grows
}

func unbounded() bound { return bound{value: math.Inf(1)} }

func (b *bound) uncut() bool { return math.IsInf(b.speed, 1) }

// grow loosens b for dt spent waiting for it. It never more than doubles in a round
// trip, or on one answer, since it would outrun the news of a refusal.
func (b *bound) grow(dt, roundTrip float64) {
	if b.hold > 0 {
		b.hold -= dt
		return
	}
	b.speed *= 1 + dt/horizon
	b.value *= 1 + min(b.speed*dt, math.Ln2*dt/max(roundTrip, quickestDoubling), 1)
}

// cut lowers b. A deep cut is a rough guess, so growth begins at the speed that would
// undo it in a minute.
func (b *bound) cut(from, to, hold float64) {
	*b = bound{value: to, speed: max(math.Log(from/to), margin) / minute, hold: hold}
}
