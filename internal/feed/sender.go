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
// It is a token bucket. The channel buffers Burst-1 tokens, and the feeder offers
// the last with a blocking send. A full bucket therefore parks the feeder with no
// timer, and the receive that ends the send tells it when the bucket stopped being
// full. A free-running ticker would instead burn CPU while idle, and let Burst+1
// through around each tick.
//
// The feeder owns the state. Other goroutines reach it through Do.
type Sender[T any] struct {
	rate  sluice.Rate
	burst int
	c     chan T
	spare *spare // nil unless the values are bare tokens

	clock   pace.Clock
	alarm   pace.Alarm
	unsent  arith.Balance // tokens earned and not yet sent
	room    int64         // the most that unsent may hold, apart from late tokens
	given   int64         // tokens sent or taken
	stopped bool
	asleep  atomic.Bool // the feeder waits in Send, with nothing to offer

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

func (s *Sender[T]) give() {
	s.unsent.Tokens--
	s.given++
}

func (s *Sender[T]) trySend(v T) bool {
	if s.spare.bypassesC() {
		return s.tryHandOver()
	}
	select {
	case s.c <- v:
		return true
	default:
		return false
	}
}

// wait blocks the feeder, with v on offer if there is a token, until v is taken,
// the alarm rings, or another goroutine has changed something.
func (s *Sender[T]) wait(v T) (sent bool) {
	// Nobody can tell when a token is taken during the wait, so it makes no room
	// until the wait is over.
	free := s.free()
	s.room = min(s.room, free)
	lends := s.spare.lends()
	ring := s.setAlarm(free, lends)

	var ( // those left nil take no part in the select
		c      chan T
		direct chan bool
		tapped chan struct{}
	)
	switch {
	case !s.hasToken():
		s.asleep.Store(true)
	case s.spare.bypassesC():
		direct = s.spare.direct
		if ring == nil {
			tapped = s.spare.tapped
		}
	default:
		c = s.c
	}
	if lends {
		s.lend(tapped != nil)
	}
	select {
	case c <- v:
		sent = true
	case direct <- false:
		sent = true
	case <-tapped:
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
	case s.rate.N == 0:
	case s.unsent.Tokens < free:
		due := s.unsent.Due(s.rate, max(s.unsent.Tokens, 0)+1)
		wake = due
		if arith.Faster(s.rate, sluice.Every(pace.Tick)) {
			wake = max(due, s.alarm.NextTick(now))
		}
		s.clock.ExpectAfterSleep(due, wake)
	case s.unsent.Tokens > free && lends:
		wake = s.alarm.NextTick(now) // late tokens expire, so they cannot stay lent
	}
	s.alarm.Set(now, wake)
	if wake == arith.Never {
		return nil
	}
	return s.alarm.C()
}

// advance brings unsent up to the present. Late tokens are kept only while callers
// keep being served; those who merely look, through Do, do not count.
func (s *Sender[T]) advance(served bool) {
	taken := s.reclaim()
	if taken > 0 {
		served = true
		s.clock.Saw(arith.Never) // nobody knows when they were taken, so Peek must not find the callers gone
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
