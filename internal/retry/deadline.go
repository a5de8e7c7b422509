package retry

import (
	"context"
	"fmt"
	"time"
)

// ErrDoomed is the error of a caller who was passed over. See Took.
var ErrDoomed = fmt.Errorf("sluice: too little time is left for the call: %w", context.DeadlineExceeded)

// PausedError is the error of a caller whose deadline falls within a pause.
type PausedError struct{ Left time.Duration }

// Error implements error.
func (e *PausedError) Error() string {
	return fmt.Sprintf("sluice: calls are paused for another %v, which is past the deadline: %v", e.Left.Round(time.Millisecond), e.Unwrap())
}

// Unwrap returns context.DeadlineExceeded.
func (*PausedError) Unwrap() error { return context.DeadlineExceeded }

// Took is how long the slower of the recent calls took.
//
// Under overload the line grows until its first caller is always about to time out. If that
// caller were started all the same, every call would be cut off, and all the capacity would go
// to waste. So a caller who is unlikely to finish is passed over, if another is waiting.
type Took time.Duration

// Note adds a call that has just ended. The deadline is zero if it had none. A call that ran
// into its deadline would have taken longer, and counts double: otherwise Took would sink to
// the time that it leaves to calls.
func (t *Took) Note(d time.Duration, deadline time.Time) {
	if !deadline.IsZero() && time.Until(deadline) <= 0 {
		d *= 2
	}
	*t = max(Took(d), *t-(*t-Took(d))/16) // quick to rise, slow to fall
}

// Dooms reports whether a caller is unlikely to finish, and has spent a quarter of its time
// waiting. Without the second test, a quick call among slow ones would never get its chance.
func (t Took) Dooms(deadline time.Time, waited time.Duration) bool {
	return !deadline.IsZero() && time.Until(deadline) < min(time.Duration(t), 3*waited)
}
