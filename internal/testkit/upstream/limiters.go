package upstream

import (
	"math"
	"slices"
	"time"
)

// A limiter decides a call that arrives at t and needs work seconds of service.
type limiter func(t, work float64) decision

// A decision is a limiter's answer to one call.
type decision struct {
	admitted bool
	wait     float64 // if admitted, its time in a queue; if not, the time until a call would be

	// The count, for a kind that tells it.
	size, left int
	reset      time.Time // when the window ends, or the bucket is full
}

// bucketOf is a token bucket that holds so many seconds of the limit; with 0, one token.
func bucketOf(depth float64) func(*Server) limiter {
	return func(s *Server) limiter {
		tokens, last := math.Inf(1), 0.0
		return func(t, _ float64) decision {
			limit := s.limitAt(t)
			size := max(1, depth*limit)
			tokens, last = min(tokens+(t-last)*limit, size), t
			d := decision{admitted: tokens >= 1}
			if d.admitted {
				tokens--
			} else {
				d.wait = (1 - tokens) / limit
			}
			return s.withCount(d, size, tokens, t+(size-tokens)/limit)
		}
	}
}

// fixedWindowOf counts calls in windows of so many seconds, which begin at a random phase.
func fixedWindowOf(length float64) func(*Server) limiter {
	return func(s *Server) limiter {
		size, end, used := s.Limit*length, -s.random.Float64()*length, 0.0
		return func(t, _ float64) decision {
			for t >= end {
				end, used = end+length, 0
			}
			d := decision{admitted: used+1 <= size}
			if d.admitted {
				used++
			} else {
				d.wait = end - t
			}
			return s.withCount(d, size, size-used, end)
		}
	}
}

// estimatedWindowOf takes the calls of the last so many seconds to be those of the present fixed
// window, plus a fading share of the one before. So part of a bunch still counts a period later.
// It cannot tell when there will be room, and names a whole window.
func estimatedWindowOf(length float64, refusalsCount bool) func(*Server) limiter {
	return func(s *Server) limiter {
		size, end := s.Limit*length, -s.random.Float64()*length
		var present, before float64
		return func(t, _ float64) decision {
			for t >= end {
				end, present, before = end+length, 0, present
			}
			faded := math.Round(before * (end - t) / length)
			d := decision{admitted: faded+present+1 <= size}
			if d.admitted || refusalsCount {
				present++
			}
			if !d.admitted {
				d.wait = length
			}
			return s.withCount(d, size, size-faded-present, end)
		}
	}
}

// slidingLogOf counts exactly the calls of the last so many seconds.
func slidingLogOf(length float64, refusalsCount bool) func(*Server) limiter {
	return func(s *Server) limiter {
		var expiries []float64
		quota := int(s.Limit * length)
		return func(t, _ float64) decision {
			for len(expiries) > 0 && expiries[0] <= t {
				expiries = expiries[1:]
			}
			admitted := len(expiries) < quota
			if admitted || refusalsCount {
				expiries = append(expiries, t+length)
			}
			if admitted {
				return decision{admitted: true}
			}
			return decision{wait: expiries[len(expiries)-quota] - t}
		}
	}
}

// slotsOf serves a fixed number of calls at once, and queues or refuses the rest.
func slotsOf(queues bool) func(*Server) limiter {
	return func(s *Server) limiter {
		freeAt := make([]float64, s.slotCount) // sorted
		return func(t, work float64) decision {
			wait := max(0, freeAt[0]-t)
			if wait > 0 && !queues {
				return decision{}
			}
			end := t + wait + work
			i, _ := slices.BinarySearch(freeAt[1:], end)
			copy(freeAt, freeAt[1:i+1])
			freeAt[i] = end
			return decision{admitted: true, wait: wait}
		}
	}
}

func (s *Server) withCount(d decision, size, left, reset float64) decision {
	d.size, d.left, d.reset = int(size), int(max(left, 0)), s.origin.Add(seconds(reset))
	return d
}
