package pace

import "time"

// An Origin tells the time as a Duration. It reads the wall clock once and the
// monotonic clock from then on, so a step of the wall clock neither grants nor
// withholds anything. It is safe for concurrent use.
type Origin struct {
	start time.Time
	at    time.Duration // the time at start
}

// Zero returns an Origin whose time starts at 0.
func Zero() Origin { return Origin{start: time.Now()} }

// Unix returns an Origin that counts from the Unix epoch, to which windows are aligned.
func Unix() Origin {
	start := time.Now()
	return Origin{start, max(start.Sub(time.Unix(0, 0)), 0)}
}

// Now returns the time.
func (o *Origin) Now() time.Duration { return o.at + time.Since(o.start) }
