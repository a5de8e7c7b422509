package line

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/booking"
	"github.com/sluice/sluice/internal/errs"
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

// A courier takes a Line's requests to the Store, one at a time. Unless the Store is
// in memory it goes on a goroutine of its own, so a waiter can leave at any moment. But
// a user's Store is lent the first waiter's context, and that waiter stays until Take returns.
type courier struct {
	line     *Line
	store    Store
	failFast bool

	away       bool // req and reply belong to the goroutine
	trips      sync.WaitGroup
	interrupt  context.CancelFunc // of a trip to a plain Store
	req        booking.Request
	reply      booking.Reply
	askedUnder []booking.Limit // the Line's limits when req was sent
	askedSpare bool            // the last of req.Calls is for nobody yet
	placed     bool            // the Store holds a place for this line
	roundTrip  time.Duration
	outage     outage

	// The news is what the Store has yet to hear. After a failure, the part of it that
	// is in req goes again with the same Seq, so that it is applied once.
	corrections []booking.Correction
	pauseEnd    time.Duration // 0: none
	sentPause   time.Duration // the end of the one in req
	unconfirmed bool          // req holds news,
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

func (c *courier) init(l *Line, cfg Config) {
	c.line, c.store, c.failFast = l, cfg.Store.forLine(), cfg.FailFast
	c.req.Key, c.req.Owner = cfg.Key, rand.Uint64()|1
}

func (c *courier) horizon() time.Duration { return c.roundTrip + pace.MaxLate }

func (c *courier) hasNews() bool { return c.unconfirmed || len(c.corrections) > 0 || c.pauseEnd > 0 }

func (s *stock) sharePause(until time.Duration) {
	if s.empty(); !s.store.plain {
		s.pauseEnd = until
	}
}

// send takes the news to the Store, and the calls that were ordered for t unless that
// is nil. It reports whether the answer has come already.
func (s *stock) send(t *Ticket) (answered bool) {
	req, now := &s.req, s.line.loop.Last().Now
	if !s.unconfirmed {
		req.Corrections, s.corrections = s.corrections, req.Corrections[:0]
		s.sentPause, s.pauseEnd, s.firstSent = s.pauseEnd, 0, now
		if s.unconfirmed = len(req.Corrections) > 0 || s.sentPause > 0; s.unconfirmed {
			req.Seq++
		}
	}
	req.Pause, req.Limits, req.Horizon = max(s.sentPause-now, 0), s.margins(t != nil && s.askedSpare), s.horizon()
	if s.askedUnder = s.line.limits; s.crowded {
		req.Horizon *= 2
	}
	if t == nil {
		req.Calls = req.Calls[:0]
	} else {
		req.Tier, req.Headroom = int(max(t.Tier, First)), t.Headroom
	}

	ctx := context.Background()
	if s.store.inMemory || s.store.plain && t == nil {
		err := s.store.book.Book(ctx, req, &s.reply)
		s.land(s.line.loop.Now(), err)
		return true
	}
	var done chan error
	if s.store.plain { // it may read the values of the context, and hang until that ends
		ctx, done = t.ctx, make(chan error, 1)
		t.trip = done
	}
	s.away = true
	s.trips.Go(func() { s.travel(ctx, done) })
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

// travel makes one round trip, and then serves the line. For a plain Store, it sends
// the outcome to done.
func (s *stock) travel(ctx context.Context, done chan<- error) {
	l := s.line
	err := error(panicError{"sluice: the store called runtime.Goexit"})
	if s.store.plain {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer func() { cancel(); done <- err }()
		l.mu.Lock()
		if s.interrupt = cancel; l.closed {
			cancel()
		}
		l.mu.Unlock()
	}
	left, asks := l.loop.Now(), len(s.req.Calls) > 0
	defer func() {
		if v := recover(); v != nil {
			err = panicError{v}
		}
		at, abandoned := l.loop.Now(), ctx.Err() != nil
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loop.Peek()
		s.away = false
		if took := min(at-left, longestTrip); err == nil && s.roundTrip == 0 {
			s.roundTrip = took
		} else if err == nil && asks {
			s.roundTrip += (took - s.roundTrip) / 4
		}
		if err != nil && abandoned {
			s.unconfirmed = false // a plain Store's news never leaves the process
		} else {
			s.land(at, err)
		}
		l.loop.Serve()
	}()
	err = s.store.book.Book(ctx, &s.req, &s.reply)
}

// land deals with the end of a trip.
func (s *stock) land(at time.Duration, err error) {
	if err == nil {
		s.outage, s.unconfirmed = outage{}, false
		s.placed = !s.store.plain && len(s.req.Calls) > 0 && len(s.reply.Grants) == 0
		s.receive(at)
		return
	}

	l, o := s.line, &s.outage
	_, panicked := err.(panicError) //nolint:errorlint // never wrapped
	final := panicked || errors.Is(err, errs.ErrClosed) || errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrTooLarge)
	s.placed, s.refused.cost = false, nil // a place lapses by itself
	if s.unconfirmed = s.unconfirmed && !s.store.plain; final || l.closed || s.unconfirmed && at-s.firstSent >= patience {
		s.unconfirmed, s.corrections, s.pauseEnd = false, nil, 0
	}
	if final {
		if w := l.first(); w != nil && len(s.req.Calls) > 0 {
			l.fail(w, err)
		}
		return
	}

	if o.err == nil {
		o.began = at
	}
	o.err, o.backoff = err, min(max(2*o.backoff, firstBackoff), maxBackoff)
	o.retry = at + o.backoff
	if s.failFast {
		if l.failEach(func(*Ticket) error { return err }); !s.hasNews() {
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

// close lets the news go once more, whatever the backoff.
func (s *stock) close() {
	if s.outage.retry = 0; s.interrupt != nil {
		s.interrupt()
	}
}
