package feed

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// Do runs f with the Sender's state to itself: while the feeder is suspended at a point where it
// would block, or after it has returned. Every earlier receive from C is then accounted for.
func (s *Sender[T]) Do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.done:
		f()
	case s.suspend <- struct{}{}:
		s.advance(false)
		f()
		if s.tokens.lends() && !s.stopped && !s.Asleep() {
			// advance took back the lent tokens, and the feeder may not run for a while. Lend them
			// again now, or until it does every caller would find the counter empty and come here.
			s.advance(false)
			s.lend(false)
		}
		if s.hasToken() {
			s.asleep.Store(false)
		}
		s.suspend <- struct{}{} // resumes the feeder
	}
}

// Asleep reports that the feeder is waiting in Send for a token. Any stored
// tokens are then in the channel's buffer.
func (s *Sender[T]) Asleep() bool { return s.asleep.Load() }

// Given returns, inside Do, how many tokens callers have taken.
func (s *Sender[T]) Given() int64 { return s.given - int64(len(s.c)) }

// PutBack returns n unused tokens, inside Do. The bucket keeps what fits.
func (s *Sender[T]) PutBack(n int64) {
	s.unsent.Tokens += n
	s.given -= n
}

// SetRate changes the rate. While it is 0, stored tokens are held back too.
func (s *Sender[T]) SetRate(r sluice.Rate) error {
	err := check.RateOrPause("Rate", r)
	if err != nil {
		return err
	}
	s.Do(func() {
		if s.stopped {
			err = sluice.ErrClosed
			return
		}
		if r.N == 0 {
			s.recall()
		}
		if r != s.rate {
			s.unsent.Rescale(s.rate, r)
			s.rate = r
			s.clock.SetRate(r)
			s.clock.Restart()
		}
	})
	return err
}

// Stop empties the channel and joins the feeder.
func (s *Sender[T]) Stop() {
	s.Do(func() {
		s.recall()
		s.stopped = true
	})
	<-s.done
}

// recall moves the channel's buffer back to unsent.
func (s *Sender[T]) recall() {
	for len(s.c) > 0 {
		select {
		case <-s.c:
			s.PutBack(1)
		default: // a receiver took the last one
		}
	}
	s.room = s.free()
}
