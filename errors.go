package sluice

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/errs"
)

// The errors of every Sluice package. Match them with [errors.Is].
var (
	// ErrInvalid marks a bad setting or argument. The message names it.
	ErrInvalid = errs.ErrInvalid
	// ErrClosed marks a call on something that has stopped or is draining.
	ErrClosed = errs.ErrClosed
	// ErrFull means that there is no room now; a later call may succeed.
	ErrFull = errors.New("sluice: full")
	// ErrTooLarge marks a cost that its limit can never admit.
	ErrTooLarge = errs.ErrTooLarge
	// ErrDropped marks work that was shed because it waited too long.
	ErrDropped = errors.New("sluice: dropped")
)

func invalid(field, why string) error {
	return fmt.Errorf("%w %s: %s", ErrInvalid, field, why)
}
