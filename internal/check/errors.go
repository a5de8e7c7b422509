package check

import (
	"errors"
	"fmt"
)

// Package sluice exports these under the same names.
var (
	ErrInvalid  = errors.New("sluice: invalid")
	ErrClosed   = errors.New("sluice: closed")
	ErrTooLarge = errors.New("sluice: cost exceeds the limit")
)

// Invalid returns the error for a bad field or argument.
func Invalid(field, why string) error { return fmt.Errorf("%w %s: %s", ErrInvalid, field, why) }

// TooLarge returns the error for a cost that a limit with the given quota can never admit.
func TooLarge(cost uint64, quota int64) error {
	return fmt.Errorf("%w: %d, and at most %d fit", ErrTooLarge, cost, quota)
}

// Cost checks that a cost is from 0 to quota.
func Cost(n, quota int64) error {
	switch {
	case n < 0:
		return Invalid("cost", fmt.Sprintf("%d is negative", n))
	case n > quota:
		return TooLarge(uint64(n), quota)
	}
	return nil
}
