// Package feed is the paced send behind tokenchan and leakyqueue.
package feed

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

// Sender sends on a channel at a rate, from one goroutine: the feeder.
//
// It is a token bucket whose tokens are the channel's buffer plus one more,
// which the feeder offers with a blocking send. A full bucket therefore parks the
// feeder with no timer, and the receive that ends the send tells it when the
// bucket stopped being full. A free-running ticker would instead burn CPU while
// idle, and let Burst+1 through around each tick.
//
// The feeder owns the state. Other goroutines borrow it through Do.
type Sender[T any] struct {
	// Config is fixed but for Rate, which SetRate changes.
	Config
	c chan T

	clock   pace.Clock
	alarm   pace.Alarm
	hand    arith.Balance // tokens earned and not yet sent
	room    int64         // the most tokens that the hand may hold
	given   int64         // tokens sent or taken
	lent    int64         // what spare held when the feeder blocked
	stopped bool

	spare  atomic.Int64 // late tokens beyond the one on offer
	asleep atomic.Bool  // the feeder is in Send, with nothing to offer

	mu   sync.Mutex    // serializes Do
	hold chan struct{} // one send suspends the feeder, the next resumes it
	done chan struct{}
}

// Config describes a Sender.
type Config struct {
	Rate   sluice.Rate
	Burst  int
	Tokens int // at the start
	// Share lets TakeSpare draw on a batch without a goroutine switch for each
	// token. It suits values that are all alike.
	Share bool
}

// NewSender returns a Sender, for the caller to Start.
func NewSender[T any](cfg Config) *Sender[T] {
	return &Sender[T]{
		Config: cfg,
		c:      make(chan T, cfg.Burst-1),
		clock:  pace.NewClock(pace.Zero()),
		alarm:  pace.NewAlarm(),
		hand:   arith.Balance{Tokens: int64(cfg.Tokens)},
		room:   int64(cfg.Burst),
		hold:   make(chan struct{}),
		done:   make(chan struct{}),
	}
}

// Start runs feed as the feeder. It calls Send and Await until Stopped.
func (s *Sender[T]) Start(feed func()) {
	go func() {
		defer close(s.done)
		feed()
		s.alarm.Set(0, arith.Never)
		s.stopped = true
	}()
}

// C returns the channel that is sent on.
func (s *Sender[T]) C() chan T { return s.c }

// Done is closed when the feeder has returned.
func (s *Sender[T]) Done() <-chan struct{} { return s.done }

// Stopped tells the feeder, or a function given to Do, whether the sending is over.
func (s *Sender[T]) Stopped() bool { return s.stopped }

// Send waits for a token and sends v. It fails only when the Sender is stopped.
func (s *Sender[T]) Send(v T) bool {
	for !s.stopped {
		if !s.hasToken() {
			s.sleep()
		} else if s.offer(v) {
			s.hand.Tokens--
			s.given++
			return true
		}
	}
	return false
}

// Await receives the feeder's next value from src. It returns early, with got
// false, after a Do; open is false once src is closed.
func (s *Sender[T]) Await(src <-chan T) (v T, got, open bool) {
	select {
	case v, open = <-src:
		return v, open, open
	default:
	}
	s.block(arith.Never)
	select {
	case v, open = <-src:
		got = open
	case <-s.hold:
		<-s.hold
		open = true
	}
	s.advance(got)
	return v, got, open
}

func (s *Sender[T]) hasToken() bool { return s.hand.Tokens > 0 && s.Rate.N > 0 }

// sleep waits until the next token is due.
func (s *Sender[T]) sleep() {
	due := arith.Never
	if s.Rate.N > 0 {
		due = s.hand.Due(s.Rate, 1)
	}
	wake := due
	if arith.Faster(s.Rate, sluice.Every(pace.Tick)) {
		wake = max(due, s.alarm.NextTick(s.clock.Last().Now))
	}
	ring := s.block(wake)
	s.clock.ExpectAfterSleep(due, wake)
	s.asleep.Store(true)
	select {
	case <-ring:
	case <-s.hold:
		<-s.hold
	}
	s.asleep.Store(false)
	s.advance(false)
	s.clock.Expect(arith.Never)
}

// offer sends v unless a Do, or the expiry of the spare tokens, comes first.
func (s *Sender[T]) offer(v T) (sent bool) {
	select {
	case s.c <- v:
		return true
	default:
	}
	expiry := arith.Never
	if s.Share && s.hand.Tokens > 1 {
		s.lent, s.hand.Tokens = s.hand.Tokens-1, 1
		s.spare.Store(s.lent)
		expiry = s.alarm.NextTick(s.clock.Last().Now)
	}
	select {
	case s.c <- v:
		sent = true
	case <-s.block(expiry):
	case <-s.hold:
		<-s.hold
	}
	s.advance(sent)
	return sent
}

// block prepares the feeder to wait, until wake at the latest. Tokens that are
// taken meanwhile make no room, since nobody can tell when they were taken.
func (s *Sender[T]) block(wake time.Duration) <-chan time.Time {
	s.room = min(s.room, s.free())
	s.alarm.Set(s.clock.Last().Now, wake)
	if wake == arith.Never {
		return nil
	}
	return s.alarm.C()
}

func (s *Sender[T]) free() int64 { return int64(s.Burst - len(s.c)) }

// advance brings the hand up to the present. Only callers who are served keep
// the lateness alive: those who merely look, through Do, do not.
func (s *Sender[T]) advance(served bool) {
	var taken int64
	if s.lent > 0 {
		taken = s.lent - s.spare.Swap(0)
		s.hand.Tokens += s.lent
		s.lent = 0
	}
	if taken > 0 {
		served = true
		s.clock.Saw(arith.Never) // at some time since the last reading
	}
	m := s.clock.Peek()
	if served {
		s.clock.Saw(m.Now)
	}
	s.hand.Advance(s.Rate, m.Now, s.room, m.Late)
	s.hand.Tokens -= taken
	s.given += taken
	s.room = s.free()
}
