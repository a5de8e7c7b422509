package feed

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// confirmUpTo is the shortest interval at which the feeder waits for each receiver to run: see
// tryHandOver. At higher rates tokens come in batches anyway, and waiting would cost rate.
const confirmUpTo = 2 * time.Millisecond

// Tokens is a Sender of bare tokens.
//
// To take a token from a channel costs a receive, and often a switch to the feeder and back. But
// tokens are all alike, so a number can stand in for them. Whenever the feeder blocks, it lends its
// unsent tokens to an atomic counter, from which a caller takes a thousand as cheaply as one. When
// it wakes, it takes back what is left.
//
// It lends all but one, and blocks in a send of that one. If it lent them all, a newcomer could take
// from the counter while an earlier caller was blocked on the channel. As it is, the feeder can be
// blocked in that send only while no receiver is waiting. And whoever finds the counter empty
// receives that last token, which wakes the feeder.
//
// Until somebody asks for C, its buffer is left empty, so every stored token is unsent and can be
// lent. From then on the stored tokens are in the buffer, and only late ones are lent.
type Tokens struct{ *Sender[struct{}] }

// tokenState is what a Sender of Tokens has that others lack.
type tokenState struct {
	count atomic.Int64 // the counter: lent tokens that nobody has taken
	lent  int64        // what count was set to

	// The feeder of a full bucket sets no alarm. So whoever takes from its counter must wake it,
	// through roomMade, to start earning again.
	wasFull  atomic.Bool
	roomMade chan struct{}

	// handOver stands in for C until that is asked for. It has no buffer. A value of true asks
	// the receiver to call Confirm, which sends on confirmed.
	handOver   chan bool
	confirmed  chan struct{}
	fellBehind bool // another token came due while the feeder waited for Confirm

	usesC   bool        // the feeder sends on C
	filledC atomic.Bool // and has moved the stored tokens there
	polled  atomic.Bool // since then, somebody has called Poll
}

// StartTokens returns running Tokens.
func StartTokens(cfg Config) Tokens {
	s := NewSender[struct{}](cfg)
	s.tokens = &tokenState{roomMade: make(chan struct{}, 1), handOver: make(chan bool), confirmed: make(chan struct{}, 1)}
	s.lend(false) // the first callers need not wait for the feeder to be scheduled
	s.Start(func() {
		s.advance(false)
		for s.Send(struct{}{}) {
			if s.tokens.fellBehind {
				s.letDoRun()
			}
		}
	})
	return Tokens{s}
}

// C returns the channel, with the stored tokens in its buffer.
func (t Tokens) C() <-chan struct{} {
	if !t.tokens.filledC.Load() {
		t.Do(func() { t.tokens.usesC = true })
		t.Do(func() { t.tokens.filledC.Store(true) }) // runs once the feeder has sent all it can
	}
	return t.c
}

// Channels returns the two channels on which a token may come, for a caller to
// block on together. One who receives true must call Confirm at once.
func (t Tokens) Channels() (<-chan struct{}, <-chan bool) {
	if t.tokens.filledC.Load() {
		return t.c, nil
	}
	return t.c, t.tokens.handOver
}

// Confirm tells the feeder that the receiver of its last token is running.
func (t Tokens) Confirm() { t.tokens.confirmed <- struct{}{} }

// Stored returns how many tokens Poll could take, or fewer.
func (t Tokens) Stored() int64 { return t.tokens.count.Load() + int64(len(t.c)) }

// TakeLent takes as many tokens as the counter has, up to most. If it has fewer
// than least, it takes none.
func (t Tokens) TakeLent(least, most int64) int64 {
	ts := t.tokens
	for {
		have := ts.count.Load()
		if have < least {
			return 0
		}
		n := min(most, have)
		if ts.count.CompareAndSwap(have, have-n) {
			if ts.wasFull.Load() {
				select {
				case ts.roomMade <- struct{}{}:
				default:
				}
			}
			return n
		}
	}
}

// Poll takes up to n tokens without blocking. Unless the feeder is Asleep, it can
// miss one that TakeUnsent would find.
func (t Tokens) Poll(n int64) int64 {
	got := t.TakeLent(1, n)
	if got > 0 {
		return got
	}
	c, handOver := t.Channels()
	if handOver == nil && !t.tokens.polled.Load() {
		t.tokens.polled.Store(true)
	}
	select {
	case <-c:
		return 1
	default:
	}
	select {
	case <-handOver: // only a blocked send can be met here, and that asks for no Confirm
		return 1
	default:
		return 0
	}
}

// TakeUnsent takes a token from the feeder, if that leaves the bucket with at least keep.
func (t Tokens) TakeUnsent(keep int64) (ok bool) {
	t.Do(func() {
		// If the feeder was asleep, its token came due only just now. Receivers may be waiting for it.
		if t.stopped || t.Asleep() {
			return
		}
		ok = t.hasToken() && t.unsent.Tokens+int64(len(t.c)) > keep
		if ok {
			t.give()
		}
	})
	return ok
}

// LeaveRoom keeps the bucket one token short of full, inside Do.
func (t Tokens) LeaveRoom() { t.unsent.Tokens = min(t.unsent.Tokens, t.free()-1) }

// bypassesC reports whether tokens go by handOver.
func (ts *tokenState) bypassesC() bool { return ts != nil && !ts.usesC }

// lends reports whether the counter is in use. It is not if callers only ever receive
// from C: late tokens expire, so lending them takes an alarm, which makes each send dearer.
func (ts *tokenState) lends() bool { return ts != nil && (!ts.usesC || ts.polled.Load()) }

// tryHandOver gives a token to a blocked receiver, if there is one.
//
// On a busy machine that receiver may not run for a long time, and if the feeder
// went on, all those served meanwhile would start together. So at low rates the
// token counts as taken only once its receiver runs. That delay must not cost the
// callers their rate, so it is made up for as a late timer is.
func (s *Sender[T]) tryHandOver() bool {
	confirm := !arith.Faster(s.rate, sluice.Every(confirmUpTo))
	select {
	case s.tokens.handOver <- confirm:
	default:
		return false
	}
	if confirm {
		had := s.unsent.Tokens
		s.clock.Expect(s.clock.Last().Now)
		<-s.tokens.confirmed
		s.advance(true)
		s.clock.Expect(arith.Never)
		s.tokens.fellBehind = s.unsent.Tokens > had
	}
	return true
}

// letDoRun serves a Do that is waiting. Do is normally served while the feeder blocks in wait,
// but a feeder that has fallen behind always has a token and a taker, and never gets there.
// It counts as asleep meanwhile, so that Allow leaves its tokens to the receivers in line.
func (s *Sender[T]) letDoRun() {
	s.tokens.fellBehind = false
	s.asleep.Store(true)
	select {
	case <-s.suspend:
		<-s.suspend
	default:
	}
	s.asleep.Store(false)
}

// lend puts all but one of the unsent tokens in the counter, until the next advance.
// full says that the bucket is, so that a taker must wake the feeder.
func (s *Sender[T]) lend(full bool) {
	ts := s.tokens
	if s.hasToken() && s.unsent.Tokens > 1 {
		ts.lent = s.unsent.Tokens - 1
		ts.wasFull.Store(full)
		ts.count.Store(ts.lent)
	}
}

// reclaim empties the counter, and returns how many tokens were taken from it.
func (s *Sender[T]) reclaim() (taken int64) {
	ts := s.tokens
	if ts != nil && ts.lent > 0 {
		taken, ts.lent = ts.lent-ts.count.Swap(0), 0
	}
	return taken
}
