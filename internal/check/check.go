// Package check turns bad settings into errors that wrap sluice.ErrInvalid and
// name the field. Callers gather several checks with cmp.Or.
package check

import (
	"fmt"
	"reflect"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/ratetext"
)

// The largest settings of the parts that are built on channels and goroutines.
const (
	MaxRate     = 10_000_000 // a second
	MaxBurst    = 1 << 20
	MaxCapacity = 1 << 24 // of any queue, and of Workers
)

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
func Rate(field string, r arith.Rate) error {
	if r.N <= 0 || r.Per <= 0 || arith.Faster(r, arith.Rate{N: MaxRate, Per: time.Second}) {
		return Invalid(field, fmt.Sprintf("%v, want above 0 and at most %d/s", ratetext.Format(r), MaxRate))
	}
	return nil
}

// RateOrPause checks the pace given to a setter, which may also be 0.
func RateOrPause(field string, r arith.Rate) error {
	if r.N == 0 && r.Per > 0 {
		return nil
	}
	return Rate(field, r)
}

// RateCheck is Rate or RateOrPause.
type RateCheck func(field string, r arith.Rate) error

// Optional applies one of the rate checks unless r is unset.
func Optional(check RateCheck, field string, r arith.Rate) error {
	if r == (arith.Rate{}) {
		return nil
	}
	return check(field, r)
}

// NotPaused checks the well-formed rate of a limit that is given to a constructor, where 0 is
// usually a forgotten setting.
func NotPaused(r arith.Rate) error {
	if r.N == 0 {
		return Invalid("Rate", ratetext.Format(r)+", want above 0")
	}
	return nil
}

// NotNilPointer checks a setting of an interface type. A nil pointer in it does not equal nil,
// and would panic on first use.
func NotNilPointer[T any](field string, setting T) error {
	if v := reflect.ValueOf(setting); v.Kind() == reflect.Pointer && v.IsNil() {
		return Invalid(field, fmt.Sprintf("a nil %T", setting))
	}
	return nil
}
