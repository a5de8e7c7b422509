package replica

import (
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/reserve"
)

// A forecast is what Redis last said of a count: the tokens in use, and when the first and the
// last of them come back. The rest are taken to come back evenly in between, which for a sliding
// window or log is a guess. The zero forecast has nothing in use.
type forecast struct {
	used        int64
	first, last time.Duration
}

// newForecast reads the reply to a request on l alone.
func newForecast(l *reserve.Limit, c reserve.Count, now time.Duration) forecast {
	f := forecast{used: l.Quota - c.Remaining, last: arith.Add(now, c.Reset)}
	switch {
	case f.used == 0 || l.Algorithm == reserve.FixedWindow:
		f.first = f.last
	case c.Wait > 0:
		f.first = arith.Add(now, c.Wait)
	case l.Algorithm == reserve.TokenBucket:
		f.first = max(f.last-l.Refill(f.used-1), now)
	default:
		f.first = now + c.Reset/time.Duration(f.used)
	}
	return f
}

// at returns the tokens in use at a time.
func (f *forecast) at(now time.Duration) int64 {
	switch {
	case now >= f.last:
		return 0
	case now < f.first:
		return f.used
	}
	span := int64(f.last - f.first)
	used, _ := arith.MulDiv(int64(f.last-now), f.used-1, span-1, span)
	return used
}

// due returns when at most level tokens are in use, or else when none is.
func (f *forecast) due(level int64) time.Duration {
	switch {
	case f.used <= level:
		return 0
	case level <= 0:
		return f.last
	}
	early, _ := arith.MulDiv(int64(f.last-f.first), level, 0, f.used-1)
	return f.last - time.Duration(early)
}
