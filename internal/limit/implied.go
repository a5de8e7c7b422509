package limit

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/calendar"
)

// ImpliedAlgorithm returns the algorithm of a limit that was written without one.
func ImpliedAlgorithm(l sluice.Limit) sluice.Algorithm {
	switch {
	case l.Burst != 0:
		return sluice.TokenBucket
	case calendar.Applies(l.Zone, l.Rate.Per):
		return sluice.FixedWindow
	}
	return sluice.SlidingWindow
}
