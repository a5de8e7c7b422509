package adapt

import "math"

var (
	margin       = 0.025
	horizon      = 6.0
	patience     = 8.0
	shortestTrip = 0.3
	longestStep  = 1.0
	agree        = 0.1
)

type bound struct {
	value float64
	speed float64 // growth a second, as a share of value; infinite before the first cut
	hold  float64 // seconds before it grows again
	found float64 // the limit that the last cut estimated
}

func unbounded() bound { return bound{value: math.Inf(1)} }

func (b *bound) grow(dt, trip float64) {
	if b.hold > 0 {
		b.hold -= dt
		return
	}
	step := min(dt, longestStep)
	b.speed *= 1 + step/horizon
	b.value *= 1 + min(b.speed*step, math.Ln2*dt/trip, 0.5)
}

func (b *bound) cut(from, to, hold float64) {
	if math.Abs(to-b.found) > agree*to {
		hold = 0
	}
	*b = bound{value: to, speed: max(math.Log(from/to), margin) / (patience * horizon), hold: hold, found: to}
}
