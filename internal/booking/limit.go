package booking

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/arith"
)

// Algorithm is sluice.Algorithm, which this package cannot name: the root package
// imports it.
type Algorithm int

// The algorithms, numbered as in package sluice.
const (
	TokenBucket Algorithm = iota + 1
	FixedWindow
	SlidingWindow
	SlidingLog
)

// Limit is a sluice.Limit on one of a key's counts.
type Limit struct {
	// Name sets a count apart from others of its key with the same algorithm and, for
	// a window, period. "" is the count that Take uses.
	Name      string
	Algorithm Algorithm
	Rate      struct {
		N   int
		Per time.Duration
	}
	Burst int
	// Margin makes a charge come back as if it had been made this much later.
	Margin time.Duration
}

// LimitOf converts a sluice.Limit.
func LimitOf[A ~int, R ~struct {
	N   int
	Per time.Duration
}](l struct {
	Algorithm A
	Rate      R
	Burst     int
	Zone      string `json:",omitempty"`
},
) Limit {
	return Limit{Algorithm: Algorithm(l.Algorithm), Rate: l.Rate, Burst: l.Burst}
}

// Quota returns the most that the limit admits at once.
func (l *Limit) Quota() int64 {
	if l.Algorithm == TokenBucket {
		return int64(l.Burst)
	}
	return int64(l.Rate.N)
}

// Refill returns how long n tokens take to come back at the limit's rate, which is above 0.
func (l *Limit) Refill(n int64) time.Duration {
	d, _ := arith.MulDiv(n, int64(l.Rate.Per), 0, int64(l.Rate.N))
	return time.Duration(d)
}

// Level returns the most tokens that may be in use for a cost to fit and leave the
// headroom, which is rounded down to whole tokens.
func (l *Limit) Level(cost int64, headroom float64) int64 {
	quota := l.Quota()
	if headroom <= 0 {
		return quota - cost
	}
	return max(quota-cost-int64(min(headroom*float64(quota), 1<<62)), 0)
}

// CountID names a count among those of its key.
type CountID struct {
	Name      string
	Algorithm Algorithm
	Per       time.Duration // 0 for a bucket
}

// ID returns the name of the limit's count.
func (l *Limit) ID() CountID {
	if l.Algorithm == TokenBucket {
		return CountID{l.Name, TokenBucket, 0}
	}
	return CountID{l.Name, l.Algorithm, l.Rate.Per}
}

// NameCounts gives each of the limits on one unit a count of its own, the same in
// every process, however the limits are ordered. The unit of calls is "", so that
// a lone limit on calls shares its count with Take.
//
// Of the limits that would share a count, such as two buckets, the one with the
// shortest period keeps it, and the others are named for their periods.
func NameCounts(unit string, limits []Limit) {
	unit = strings.ReplaceAll(unit, "/", "//") // so that no unit looks like another with a period
	sorted := make([]*Limit, len(limits))
	for i := range limits {
		sorted[i] = &limits[i]
	}
	slices.SortStableFunc(sorted, func(a, b *Limit) int {
		return cmp.Or(cmp.Compare(a.Rate.Per, b.Rate.Per), cmp.Compare(a.Rate.N, b.Rate.N), cmp.Compare(a.Burst, b.Burst))
	})
	taken := map[CountID]bool{}
	for _, l := range sorted {
		for l.Name = unit; taken[l.ID()]; {
			l.Name += "/" + l.Rate.Per.String()
		}
		taken[l.ID()] = true
	}
}

// Receipt says which charge a [Correction] is for. Only the Store that gave it
// reads its fields.
type Receipt struct {
	Serial int64 // rises with each charge on the key
	Start  int64 // of the call, on the Store's clock
}

// Through returns the receipt for a call that is given back together with every
// later call of its run, the last of which has the given receipt.
func (r Receipt) Through(last Receipt) Receipt { return Receipt{last.Serial, r.Start} }
