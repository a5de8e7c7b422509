package line

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/pace"
)

// How a Line retries a Store that fails.
const (
	patience     = time.Minute
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = time.Second
)

// longestTrip caps the estimate of a round trip, and so how far ahead calls are charged.
const longestTrip = time.Second

// A sender is the part of a stock that sends requests to the Store, one at a time. Unless
// the Store is in memory, each goes on a goroutine of its own, so a waiter can leave at any
// moment. But a user's Store is lent the first waiter's context, and that waiter stays
// until Take returns.
type sender struct {
	line     *Line
	store    Store
	failFast bool

	inFlight   bool // req and reply belong to the goroutine
	trips      sync.WaitGroup
	interrupt  context.CancelFunc // of a trip to a user's Store
	req        booking.Request
	reply      booking.Reply
	askedUnder []booking.Limit // the Line's limits when req was sent
	askedSpare bool            // the last of req.Calls is for nobody yet
	placed     bool            // the Store holds a place for this line
	roundTrip  time.Duration
	outage     outage

	// Updates are the corrections and the pause that the Store has yet to hear. After a
	// failure, those in req go again with the same Seq, so that they are applied once.
	corrections []booking.Correction
	pauseEnd    time.Duration // 0: none
	sentPause   time.Duration // the end of the one in req
	unconfirmed bool          // req holds updates,
	firstSent   time.Duration // which first went then
}

// An outage is a Store's failures since it last answered.
type outage struct {
	err            error // the latest; nil if there is no outage
	began          time.Duration
	backoff, retry time.Duration
}

// panicError carries the panic of a user's Store to the caller that it was asked for.
type panicError struct{ value any }

func (panicError) Error() string { return "sluice: the store panicked" }

// raise panics if err stands for a panic.
func raise(err error) {
	if p, ok := err.(panicError); ok { //nolint:errorlint // never wrapped
		panic(p.value)
	}
}

// horizon returns how far ahead calls are to be charged.
func (s *sender) horizon() time.Duration { return s.roundTrip + pace.MaxLate }

func (s *sender) hasUpdates() bool { return s.unconfirmed || len(s.corrections) > 0 || s.pauseEnd > 0 }

func (s *stock) sharePause(until time.Duration) {
	s.empty()
	if !s.store.takeOnly {
		s.pauseEnd = until
	}
}

// send takes the updates to the Store, and the calls that were ordered for t unless that
// is nil. It reports whether the answer has come already.
func (s *stock) send(t *Ticket) (answered bool) {
	req, now := &s.req, s.line.loop.Last().Now
	if !s.unconfirmed {
		req.Corrections, s.corrections = s.corrections, req.Corrections[:0]
		s.sentPause, s.pauseEnd, s.firstSent = s.pauseEnd, 0, now
		s.unconfirmed = len(req.Corrections) > 0 || s.sentPause > 0
		if s.unconfirmed {
			req.Seq++
		}
	}
	req.Pause, req.Horizon = max(s.sentPause-now, 0), s.horizon()
	req.Limits, s.askedUnder = s.margins(t != nil && s.askedSpare), s.line.limits
	s.outdated = false
	if t == nil {
		req.Calls = req.Calls[:0]
	} else {
		req.Tier, req.Headroom = int(max(t.Tier, First)), t.Headroom
		if s.overloaded {
			req.Horizon, s.overloaded = 0, false
		} else if s.crowded {
			req.Horizon *= 2
		}
	}
	if s.line.gate != nil {
		req.Probe = s.line.gate.Probe()
	}

	ctx := context.Background()
	if s.store.inMemory || s.store.takeOnly && t == nil {
		err := s.store.book.Book(ctx, req, &s.reply)
		s.endTrip(s.line.loop.Now(), err)
		return true
	}
	var done chan error
	if s.store.takeOnly { // it may read the values of the context, and hang until that ends
		ctx, done = t.ctx, make(chan error, 1)
		t.trip = done
	}
	s.inFlight = true
	s.trips.Go(func() { s.makeTrip(ctx, done) })
	return false
}

// margins returns the limits to charge. A Margin is meant for the way to the upstream, so
// it grows by what a call may lose before it starts: a spare one waits in stock, and the
// Store's answer takes time, which can carry a call into the next fixed window.
func (s *stock) margins(spare bool) []booking.Limit {
	limits := s.line.limits
	if s.roundTrip == 0 && !spare || limits[0].Margin == 0 {
		return limits
	}
	limits = slices.Clone(limits)
	for i := range limits {
		l := &limits[i]
		if spare {
			l.Margin = arith.Add(l.Margin, min(l.Margin, pace.MaxLate))
		}
		if l.Algorithm == booking.FixedWindow {
			l.Margin = arith.Add(l.Margin, s.roundTrip)
		}
	}
	return limits
}

// makeTrip makes one round trip, and then serves the line. For a user's Store, it sends
// the outcome to done.
func (s *stock) makeTrip(ctx context.Context, done chan<- error) {
	l := s.line
	err := error(panicError{"sluice: the store called runtime.Goexit"})
	if s.store.takeOnly {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer func() { cancel(); done <- err }()
		l.mu.Lock()
		s.interrupt = cancel
		if l.closed {
			cancel()
		}
		l.mu.Unlock()
	}
	left := l.loop.Now()
	defer func() {
		if v := recover(); v != nil {
			err = panicError{v}
		}
		at, abandoned := l.loop.Now(), ctx.Err() != nil
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loop.Peek()
		s.inFlight = false
		if err == nil {
			s.measure(at - left)
		}
		if err != nil && abandoned {
			s.unconfirmed = false // a taker has applied them
		} else {
			s.endTrip(at, err)
		}
		l.loop.Serve()
	}()
	err = s.store.book.Book(ctx, &s.req, &s.reply)
}

// measure updates the estimate of a round trip. After the first, only requests for calls
// count: they are the ones whose answers must come in time.
func (s *sender) measure(took time.Duration) {
	took = min(took, longestTrip)
	if s.roundTrip == 0 {
		s.roundTrip = took
	} else if len(s.req.Calls) > 0 {
		s.roundTrip += (took - s.roundTrip) / 4
	}
}

// endTrip deals with the end of a trip. An error that will not pass fails the first waiter.
// Any other starts or prolongs an outage.
func (s *stock) endTrip(at time.Duration, err error) {
	if err == nil {
		s.outage, s.unconfirmed = outage{}, false
		s.placed = !s.store.takeOnly && len(s.req.Calls) > 0 && len(s.reply.Grants) == 0
		s.receive(at)
		return
	}

	l := s.line
	_, panicked := err.(panicError) //nolint:errorlint // never wrapped
	final := panicked || errors.Is(err, check.ErrClosed) || errors.Is(err, check.ErrInvalid) || errors.Is(err, check.ErrTooLarge)
	s.placed, s.refused.cost = false, nil // a place lapses by itself
	if s.store.takeOnly {
		s.unconfirmed = false // a taker applies them before it can fail
	}
	if final || l.closed || s.unconfirmed && at-s.firstSent >= patience {
		s.unconfirmed, s.corrections, s.pauseEnd = false, nil, 0 // give up on the updates
	}
	if !final {
		s.backOff(at, err)
	} else if w := l.first(); w != nil && len(s.req.Calls) > 0 {
		l.fail(w, err)
	}
}

// backOff notes a failure in the outage, and fails the waiters who have had enough of it.
func (s *stock) backOff(at time.Duration, err error) {
	l, o := s.line, &s.outage
	if o.err == nil {
		o.began = at
	}
	o.err, o.backoff = err, min(max(2*o.backoff, firstBackoff), maxBackoff)
	o.retry = at + o.backoff
	if s.failFast {
		l.failEach(func(*Ticket) error { return err })
		if !s.hasUpdates() {
			o.retry = 0
		}
		return
	}
	for i := range l.queues {
		for w := range l.queues[i].All() {
			if end := max(o.began, w.Value.arrived) + patience; end > at {
				o.retry = min(o.retry, end)
				break // the rest came later
			}
			l.fail(w, fmt.Errorf("sluice: the store has failed for %v: %w", patience, err))
		}
	}
}

// close lets the updates go once more, whatever the backoff.
func (s *stock) close() {
	s.outage.retry = 0
	if s.interrupt != nil {
		s.interrupt()
	}
}
