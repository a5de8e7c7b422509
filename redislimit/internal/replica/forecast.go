package replica

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// steps is how many parts a forecast divides a count into. STEPS in settle.lua
// is the same.
const steps = 8

// A forecast is what Redis last said of a count: the tokens in use, and when they
// come back. It is the same for every algorithm, and never early. The zero
// forecast has nothing in use.
type forecast struct {
	used int64
	// back holds the times at which the first token is back, then each eighth of them.
	back [steps + 1]time.Duration
}

func newForecast(now time.Duration, used int64, waits []int64) forecast {
	f := forecast{used: used}
	for i := range f.back {
		f.back[i] = arith.Add(now, script.Micros(waits[i]))
	}
	return f
}

// level returns the tokens that are still in use at back[step].
func (f *forecast) level(step int) int64 {
	return max(min(f.used-1, f.used*int64(steps-step)/steps), 0)
}

// at returns the tokens in use at a time.
func (f *forecast) at(now time.Duration) int64 {
	used := f.used
	for step := 0; step <= steps && f.back[step] <= now; step++ {
		used = f.level(step)
	}
	return used
}

// due returns when at most level tokens are in use, or else when none is.
func (f *forecast) due(level int64) time.Duration {
	if f.used <= level {
		return 0
	}
	step := 0
	for step < steps && f.level(step) > level {
		step++
	}
	return f.back[step]
}

// end returns when every token is back.
func (f *forecast) end() time.Duration { return f.back[steps] }
