package feed

import (
	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// Do runs f while the feeder is suspended at a point where it would block, or
// after it has returned. Every earlier receive from C is then accounted for.
func (s *Sender[T]) Do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.done:
		f()
	case s.hold <- struct{}{}:
		s.advance(false)
		f()
		if s.hasToken() {
			s.asleep.Store(false)
		}
		s.hold <- struct{}{}
	}
}

// Asleep reports that the feeder is waiting in Send for a token. Any stored
// tokens are then in the channel's buffer.
func (s *Sender[T]) Asleep() bool { return s.asleep.Load() }

// Given returns, inside Do, how many tokens callers have taken.
func (s *Sender[T]) Given() int64 { return s.given - int64(len(s.c)) }

// TakeSpare takes up to n of the late tokens that wait behind the one on offer.
// There are some only while no receiver is blocked, so it overtakes nobody.
func (s *Sender[T]) TakeSpare(n int64) int64 {
	for {
		have := s.spare.Load()
		if n := min(n, have); n == 0 || s.spare.CompareAndSwap(have, have-n) {
			return n
		}
	}
}

// TakeOffer takes a token from the feeder's hand. A receive that does not block
// can miss that token, if the feeder has yet to reach its blocking send.
func (s *Sender[T]) TakeOffer() (ok bool) {
	s.Do(func() {
		// A token that came due just now belongs to the receivers who wait for it.
		if ok = !s.stopped && !s.Asleep() && s.hasToken(); ok {
			s.hand.Tokens--
			s.given++
		}
	})
	return ok
}

// PutBack returns n unused tokens, inside Do. The bucket keeps what fits.
func (s *Sender[T]) PutBack(n int64) {
	s.hand.Tokens += n
	s.given -= n
}

// LeaveRoom keeps the bucket one token short of full, inside Do.
func (s *Sender[T]) LeaveRoom() { s.hand.Tokens = min(s.hand.Tokens, s.free()-1) }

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
		if r != s.Rate {
			s.hand.Rescale(s.Rate, r)
			s.Rate = r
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

// recall moves the channel's buffer back into the hand.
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
