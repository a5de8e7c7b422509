package feed

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
)

// confirmUpTo is the shortest interval at which the feeder waits for each taker to
// run. At higher rates tokens come in batches anyway, and waiting would cost rate.
const confirmUpTo = 2 * time.Millisecond

// Tokens is a Sender of bare tokens. They are all alike, so a count can stand in
// for them, and taking a thousand from a count costs no more than taking one.
//
// Whenever the feeder blocks, it offers one token and lends its other unsent ones
// to an atomic counter. The offer keeps the counter fair: it can only be waiting
// while no receiver is, and whoever finds the counter empty takes it, which wakes
// the feeder.
//
// Until somebody asks for C, its buffer is left empty, so that every stored token
// is unsent and can be lent. From then on only late tokens are.
type Tokens struct{ *Sender[struct{}] }

// spare is the part of a Sender that serves Tokens.
type spare struct {
	count atomic.Int64
	lent  int64 // what count was set to

	// A full bucket has no alarm set, so a taker must tell the feeder that it has
	// room again.
	full   atomic.Bool
	tapped chan struct{}

	// direct stands in for C, with no buffer. True asks the receiver to Confirm.
	direct    chan bool
	confirmed chan struct{}
	behind    bool // another token came due while the feeder waited for Confirm

	usesC   bool        // the feeder sends on C
	filledC atomic.Bool // and has moved the stored tokens there
	polled  atomic.Bool // somebody has looked for a token in the counter
}

// StartTokens returns running Tokens.
func StartTokens(cfg Config) Tokens {
	s := NewSender[struct{}](cfg)
	s.spare = &spare{tapped: make(chan struct{}, 1), direct: make(chan bool), confirmed: make(chan struct{}, 1)}
	s.lend(false) // the first callers need not wait for the feeder to be scheduled
	s.Start(func() {
		s.advance(false)
		for s.Send(struct{}{}) {
			if s.spare.behind {
				s.yield()
			}
		}
	})
	return Tokens{s}
}

// C returns the channel, with the stored tokens in its buffer.
func (t Tokens) C() <-chan struct{} {
	if !t.spare.filledC.Load() {
		t.Do(func() { t.spare.usesC = true })
		t.Do(func() { t.spare.filledC.Store(true) }) // runs once the feeder has sent all it can
	}
	return t.c
}

// Channels returns the two channels on which a token may come, for a caller to
// block on together. One who receives true must call Confirm at once.
func (t Tokens) Channels() (<-chan struct{}, <-chan bool) {
	if t.spare.filledC.Load() {
		return t.c, nil
	}
	return t.c, t.spare.direct
}

// Confirm tells the feeder that the receiver of its last token is running.
func (t Tokens) Confirm() { t.spare.confirmed <- struct{}{} }

// Stored returns how many tokens Poll could take, or fewer.
func (t Tokens) Stored() int64 { return t.spare.count.Load() + int64(len(t.c)) }

// TakeSpare takes as many tokens as the counter has, up to most. If it has fewer
// than least, it takes none.
func (t Tokens) TakeSpare(least, most int64) int64 {
	for sp := t.spare; ; {
		have := sp.count.Load()
		if have < least {
			return 0
		}
		if n := min(most, have); sp.count.CompareAndSwap(have, have-n) {
			if sp.full.Load() {
				select {
				case sp.tapped <- struct{}{}:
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
	if got := t.TakeSpare(1, n); got > 0 {
		return got
	}
	c, direct := t.Channels()
	if direct == nil && !t.spare.polled.Load() {
		t.spare.polled.Store(true)
	}
	select {
	case <-c:
		return 1
	default:
	}
	select {
	case <-direct: // the blocking offer, which asks for no Confirm
		return 1
	default:
		return 0
	}
}

// TakeUnsent takes a token from the feeder, if that leaves the bucket with at least keep.
func (t Tokens) TakeUnsent(keep int64) (ok bool) {
	t.Do(func() {
		// A token that came due just now belongs to the receivers who wait for it.
		ok = !t.stopped && !t.Asleep() && t.hasToken() && t.unsent.Tokens+int64(len(t.c)) > keep
		if ok {
			t.give()
		}
	})
	return ok
}

// LeaveRoom keeps the bucket one token short of full, inside Do.
func (t Tokens) LeaveRoom() { t.unsent.Tokens = min(t.unsent.Tokens, t.free()-1) }

func (sp *spare) bypassesC() bool { return sp != nil && !sp.usesC }

// lends reports whether the counter is in use. It is not if callers only ever receive
// from C: late tokens expire, so lending them takes an alarm, which makes each send dearer.
func (sp *spare) lends() bool { return sp != nil && (!sp.usesC || sp.polled.Load()) }

// tryHandOver gives a token to a blocked receiver, if there is one.
//
// On a busy machine that receiver may not run for a long time, and if the feeder
// went on, all those served meanwhile would start together. So at low rates the
// token counts as taken only once its receiver runs. The delay is the Sender's own
// lateness, and is made up for as any other.
func (s *Sender[T]) tryHandOver() bool {
	confirm := !arith.Faster(s.rate, sluice.Every(confirmUpTo))
	select {
	case s.spare.direct <- confirm:
	default:
		return false
	}
	if confirm {
		had := s.unsent.Tokens
		s.clock.Expect(s.clock.Last().Now)
		<-s.spare.confirmed
		s.advance(true)
		s.clock.Expect(arith.Never)
		s.spare.behind = s.unsent.Tokens > had
	}
	return true
}

// yield serves a Do that is waiting. Do is normally served while the feeder blocks in wait,
// but a feeder that has fallen behind always has a token and a taker, and never gets there.
// It counts as asleep meanwhile, so that Allow leaves its tokens to the receivers in line.
func (s *Sender[T]) yield() {
	s.spare.behind = false
	s.asleep.Store(true)
	select {
	case <-s.suspend:
		<-s.suspend
	default:
	}
	s.asleep.Store(false)
}

// lend puts all but one of the unsent tokens in the counter, until the next advance.
func (s *Sender[T]) lend(full bool) {
	if sp := s.spare; s.hasToken() && s.unsent.Tokens > 1 {
		sp.lent = s.unsent.Tokens - 1
		sp.full.Store(full)
		sp.count.Store(sp.lent)
	}
}

// reclaim empties the counter, and returns how many tokens were taken from it.
func (s *Sender[T]) reclaim() (taken int64) {
	if sp := s.spare; sp != nil && sp.lent > 0 {
		taken, sp.lent = sp.lent-sp.count.Swap(0), 0
	}
	return taken
}
