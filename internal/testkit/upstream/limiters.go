package upstream

import (
	"math"
	"slices"
)

// A limiter decides a call that arrives at t and needs work seconds of service. If it
// is admitted, wait is its time in a queue; if not, the time until one would be.
type limiter func(t, work float64) (wait float64, admitted bool)

// bucketOf is a token bucket that holds so many seconds of the limit; with 0, one token.
func bucketOf(seconds float64) func(*Server) limiter {
	return func(s *Server) limiter {
		tokens, last := math.Inf(1), 0.0
		return func(t, _ float64) (float64, bool) {
			limit := s.limitAt(t)
			tokens, last = min(tokens+(t-last)*limit, max(1, seconds*limit)), t
			if tokens < 1 {
				return (1 - tokens) / limit, false
			}
			tokens--
			return 0, true
		}
	}
}

// fixedWindowOf counts calls in windows of so many seconds, which begin at a random phase.
func fixedWindowOf(seconds float64) func(*Server) limiter {
	return func(s *Server) limiter {
		end, used := -s.random.Float64()*seconds, 0.0
		return func(t, _ float64) (float64, bool) {
			for t >= end {
				end, used = end+seconds, 0
			}
			if used+1 > s.Limit*seconds {
				return end - t, false
			}
			used++
			return 0, true
		}
	}
}

// slidingLogOf counts exactly the calls of the last so many seconds.
func slidingLogOf(seconds float64, refusalsCount bool) func(*Server) limiter {
	return func(s *Server) limiter {
		var expiries []float64
		quota := int(s.Limit * seconds)
		return func(t, _ float64) (float64, bool) {
			for len(expiries) > 0 && expiries[0] <= t {
				expiries = expiries[1:]
			}
			admitted := len(expiries) < quota
			if admitted || refusalsCount {
				expiries = append(expiries, t+seconds)
			}
			if admitted {
				return 0, true
			}
			return expiries[len(expiries)-quota] - t, false
		}
	}
}

// slotsOf serves a fixed number of calls at once, and queues or refuses the rest.
func slotsOf(queues bool) func(*Server) limiter {
	return func(s *Server) limiter {
		freeAt := make([]float64, s.slotCount) // sorted
		return func(t, work float64) (float64, bool) {
			wait := max(0, freeAt[0]-t)
			if wait > 0 && !queues {
				return 0, false
			}
			end := t + wait + work
			i, _ := slices.BinarySearch(freeAt[1:], end)
			copy(freeAt, freeAt[1:i+1])
			freeAt[i] = end
			return wait, true
		}
	}
}
