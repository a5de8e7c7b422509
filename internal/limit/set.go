package limit

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/booking"
)

// A Set is several limits with counts of their own, for an owner that shares them
// with nobody. It does not lock, and allocates only while a history or a window grows.
//
// The times that it is handed never go back, and count from the Unix epoch. A cost
// has an entry for each limit, as in a [booking.Call].
type Set struct {
	// Late is the lateness of the owner's timer. A bucket runs behind by up to so much,
	// which keeps the tokens that came due meanwhile. A window's bound is exact.
	Late time.Duration

	members []member
	serial  int64
}

type member struct {
	limit   booking.Limit
	bucket  Bucket
	window  Window
	history history
	at      time.Duration // the time that it has reached
}

// time returns the time to which m is to be advanced.
func (s *Set) time(m *member, now time.Duration) time.Duration {
	if m.limit.Algorithm == booking.TokenBucket {
		now -= s.Late
	}
	m.at = max(m.at, now)
	return m.at
}

func (m *member) account() account {
	if m.limit.Algorithm == booking.TokenBucket {
		return account{Count{Bucket: &m.bucket}, &m.history}
	}
	return account{Count{Window: &m.window}, &m.history}
}

// NewSet returns a Set with nothing in use. The limits are as in a [booking.Request].
func NewSet(limits []booking.Limit) *Set {
	s := new(Set)
	s.Change(0, limits)
	return s
}

// Due returns the first time, from now on, at which the cost fits and leaves the
// headroom unused. If that is after now, it also returns the index of the limit
// that takes longest.
func (s *Set) Due(now time.Duration, cost []int64, headroom float64) (at time.Duration, limit int) {
	at = now
	for i := range s.members {
		m := &s.members[i]
		if a, level := m.account(), m.limit.Level(cost[i], headroom); a.Advance(s.time(m, now)) > level && cost[i] > 0 {
			if due := a.due(&m.limit, m.at, level); due > at {
				at, limit = due, i
			}
		}
	}
	return at, limit
}

// Charge charges a cost, whether it fits or not.
func (s *Set) Charge(now time.Duration, cost []int64) booking.Receipt {
	s.serial++
	r := booking.Receipt{Serial: s.serial, Start: int64(now)}
	for i := range s.members {
		if m := &s.members[i]; cost[i] > 0 {
			a := m.account()
			a.Advance(s.time(m, now))
			if m.at < now { // the bucket runs late, so charge it when it came due
				m.at = min(a.due(&m.limit, m.at, m.limit.Level(cost[i], 0)), now)
				a.Advance(m.at)
			}
			a.charge(&m.limit, booking.Receipt{Serial: r.Serial, Start: int64(m.at)}, cost[i], m.at)
		}
	}
	return r
}

// Correct applies a correction, unless its count is no longer in the Set.
func (s *Set) Correct(now time.Duration, c *booking.Correction) {
	if m := find(s.members, c.Limit.ID()); m != nil {
		current := *c
		current.Limit.Rate = m.limit.Rate
		m.account().correct(&current, &s.serial, s.time(m, now))
	}
}

func find(members []member, id booking.CountID) *member {
	for i := range members {
		if members[i].limit.ID() == id {
			return &members[i]
		}
	}
	return nil
}

// Change replaces the limits. A count that stays keeps its charges, and a bucket
// its tokens in hand, as in [Bucket.Change]. A new count that takes the place of
// one with the same Name, as when "10/s" becomes "600/min", starts with what that
// one had in use.
func (s *Set) Change(now time.Duration, limits []booking.Limit) {
	old := s.members
	s.members = make([]member, len(limits))
	for i := range limits {
		m, l := &s.members[i], &limits[i]
		was := find(old, l.ID())
		if was != nil {
			*m = *was
		}
		m.limit, m.at = *l, now
		a := m.account()
		used := a.Advance(now)
		a.adopt(l, s.serial, now)
		if was != nil && a.Bucket != nil && l.Burst != was.limit.Burst {
			a.Bucket.Change(l.Rate, l.Burst-was.limit.Burst, now, 0)
			a.end, a.gaps = a.Bucket.Due(0), nil
			if l.Burst < was.limit.Burst { // that forgave tokens in use, maybe those of any charge
				a.noteLow(s.serial, 0)
			}
		}
		for j := range old {
			gone := !slices.ContainsFunc(limits, func(l booking.Limit) bool { return l.ID() == old[j].limit.ID() })
			if was == nil && gone && old[j].limit.Name == l.Name {
				used = max(used, min(old[j].account().Advance(now), l.Quota()))
			}
		}
		if was == nil && used > 0 {
			s.serial++
			a.charge(l, booking.Receipt{Serial: s.serial, Start: int64(now)}, used, now)
		}
	}
}

// End returns when nothing will be in use. That time may be past.
func (s *Set) End() (end time.Duration) {
	for i := range s.members {
		end = max(end, s.members[i].account().Due(0))
	}
	return end
}
