package feed

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/pace"
)

// A Sender is a token bucket that sends a value on its channel for each token. Its tokens are in
// two places: up to Burst-1 in the channel's buffer, and the rest, unsent, with the feeder.
type Sender[T any] struct {
	rate   sluice.Rate
	burst  int
	c      chan T
	tokens *tokenState // nil unless the values are bare tokens

	clock   pace.Clock
	alarm   pace.Alarm
	unsent  arith.Balance // tokens earned and not yet sent
	room    int64         // the most that unsent may hold at the next advance, apart from late tokens
	given   int64         // tokens sent or taken
	stopped bool
	asleep  atomic.Bool // the feeder waits in Send, and has no token to send

	mu      sync.Mutex    // serializes Do
	suspend chan struct{} // one send suspends the feeder, the next resumes it
	done    chan struct{}
}

// Config describes a Sender.
type Config struct {
	Rate   sluice.Rate
	Burst  int
	Tokens int // at the start
}

// NewSender returns a Sender, for the caller to Start.
func NewSender[T any](cfg Config) *Sender[T] {
	s := &Sender[T]{
		rate:    cfg.Rate,
		burst:   cfg.Burst,
		c:       make(chan T, cfg.Burst-1),
		clock:   pace.NewClock(pace.Zero()),
		alarm:   pace.NewAlarm(),
		unsent:  arith.Balance{Tokens: int64(cfg.Tokens)},
		room:    int64(cfg.Burst),
		suspend: make(chan struct{}),
		done:    make(chan struct{}),
	}
	s.clock.SetRate(cfg.Rate)
	return s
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

// Now returns the time since the Sender was made, to any goroutine.
func (s *Sender[T]) Now() time.Duration { return s.clock.Now() }

// Woke tells the feeder when it last woke, which costs no reading of the clock.
func (s *Sender[T]) Woke() time.Duration { return s.clock.Last().Now }

// Stopped tells the feeder, or a function given to Do, whether the sending is over.
func (s *Sender[T]) Stopped() bool { return s.stopped }

// Send waits for a token and sends v. It fails only when the Sender is stopped.
func (s *Sender[T]) Send(v T) bool {
	for !s.stopped {
		if s.hasToken() && s.trySend(v) || s.wait(v) {
			s.give()
			return true
		}
	}
	return false
}

// Await receives the feeder's next value from src. It returns early, with got
// false, after a Do; open is false once src is closed.
func Await[T, V any](s *Sender[T], src <-chan V) (v V, got, open bool) {
	select {
	case v, open = <-src:
		return v, open, open
	default:
	}
	s.alarm.Set(0, arith.Never)
	select {
	case v, open = <-src:
		got = open
	case <-s.suspend:
		<-s.suspend
		open = true
	}
	s.advance(got)
	return v, got, open
}

// hasToken is false during a pause, which holds back stored tokens too.
func (s *Sender[T]) hasToken() bool { return s.unsent.Tokens > 0 && s.rate.N > 0 }

// free returns how many tokens the bucket can hold besides those in the channel.
func (s *Sender[T]) free() int64 { return int64(s.burst - len(s.c)) }

// give counts a token that has left the feeder.
func (s *Sender[T]) give() {
	s.unsent.Tokens--
	s.given++
}

// trySend sends v if that need not block.
func (s *Sender[T]) trySend(v T) bool {
	if s.tokens.bypassesC() {
		return s.tryHandOver()
	}
	select {
	case s.c <- v:
		return true
	default:
		return false
	}
}

// wait blocks the feeder until the alarm rings or another goroutine has changed something. If there
// is a token, it blocks in a send of v, and so also ends when v is received.
func (s *Sender[T]) wait(v T) (sent bool) {
	// A caller may take a token from the buffer during the wait, and we will not know when. To be
	// never over, assume that it was at the end: until then, the bucket has only the room it has now.
	free := s.free()
	s.room = min(s.room, free)
	lends := s.tokens.lends()
	ring := s.setAlarm(free, lends)

	var ( // those left nil take no part in the select
		c        chan T
		handOver chan bool
		roomMade chan struct{}
	)
	switch {
	case !s.hasToken():
		s.asleep.Store(true)
	case s.tokens.bypassesC():
		handOver = s.tokens.handOver
		if ring == nil {
			roomMade = s.tokens.roomMade
		}
	default:
		c = s.c
	}
	if lends {
		s.lend(roomMade != nil)
	}
	select {
	case c <- v:
		sent = true
	case handOver <- false:
		sent = true
	case <-roomMade:
	case <-ring:
	case <-s.suspend:
		<-s.suspend
	}
	s.asleep.Store(false)
	s.advance(sent)
	s.clock.Expect(arith.Never)
	return sent
}

// setAlarm sets the alarm for a wait, and returns its channel, or nil if it is off.
func (s *Sender[T]) setAlarm(free int64, lends bool) <-chan time.Time {
	now, wake := s.clock.Last().Now, arith.Never
	switch {
	case s.rate.N == 0: // paused
	case s.unsent.Tokens < free: // the bucket has room, so wake for the next token
		due := s.unsent.Due(s.rate, max(s.unsent.Tokens, 0)+1)
		wake = due
		if arith.Faster(s.rate, sluice.Every(pace.Tick)) {
			wake = max(due, s.alarm.NextTick(now))
		}
		s.clock.ExpectAfterSleep(due, wake)
	case s.unsent.Tokens > free && lends: // late tokens are lent: wake to take them back before they expire
		wake = s.alarm.NextTick(now)
	}
	s.alarm.Set(now, wake)
	if wake == arith.Never {
		return nil
	}
	return s.alarm.C()
}

// advance brings unsent up to the present. served says that a caller has just been given a value.
// Late tokens are kept only while that keeps happening: a call of Stats must not keep them alive.
func (s *Sender[T]) advance(served bool) {
	taken := s.reclaim()
	if taken > 0 {
		served = true
		// We do not know when they were taken. Assume just now, or the clock would find that the
		// callers have gone, and drop the late tokens that they were in the middle of taking.
		s.clock.Saw(arith.Never)
	}
	m := s.clock.Peek()
	if served {
		s.clock.Saw(m.Now)
	}
	s.unsent.Advance(s.rate, m.Now, s.room, m.Late)
	s.unsent.Tokens -= taken
	s.given += taken
	s.room = s.free()
}
