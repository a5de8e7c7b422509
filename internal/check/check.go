// Package check turns bad settings into errors that wrap sluice.ErrInvalid and
// name the field. Callers gather several checks with cmp.Or.
package check

import (
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/errs"
)

// The largest settings of the parts that are built on channels and goroutines.
const (
	MaxRate     = 10_000_000 // a second
	MaxBurst    = 1 << 20
	MaxCapacity = 1 << 24 // of any queue, and of Workers
)

// Invalid returns the error for a bad field.
func Invalid(field, why string) error { return errs.Invalid(field, why) }

// Range checks that lo <= v <= hi.
func Range[N int | time.Duration](field string, v, lo, hi N) error {
	if v < lo || v > hi {
		return Invalid(field, fmt.Sprintf("%v, want %v to %v", v, lo, hi))
	}
	return nil
}

// NotNegative checks that v >= 0.
func NotNegative[N int | time.Duration](field string, v N) error {
	if v < 0 {
		return Invalid(field, fmt.Sprintf("%v is negative", v))
	}
	return nil
}

// Rate checks the pace given to a constructor: above 0, and at most MaxRate.
func Rate(field string, r sluice.Rate) error {
	if r.N <= 0 || r.Per <= 0 || arith.Faster(r, sluice.PerSecond(MaxRate)) {
		return Invalid(field, fmt.Sprintf("%v, want above 0 and at most %d/s", r, MaxRate))
	}
	return nil
}

// RateOrPause checks the pace given to a setter, which may also be 0.
func RateOrPause(field string, r sluice.Rate) error {
	if r.N == 0 && r.Per > 0 {
		return nil
	}
	return Rate(field, r)
}

// Optional applies one of the rate checks unless r is unset.
func Optional(check func(string, sluice.Rate) error, field string, r sluice.Rate) error {
	if r == (sluice.Rate{}) {
		return nil
	}
	return check(field, r)
}

// Limit checks the limit given to a constructor: well formed, with a rate above 0.
func Limit(l sluice.Limit) error {
	if err := l.Validate(); err != nil || l.Rate.N > 0 {
		return err
	}
	return Invalid("Rate", l.Rate.String()+", want above 0")
}
