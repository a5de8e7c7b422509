// Package tokenchan is a token bucket made of a buffered channel that a goroutine
// feeds. Taking a token is a channel receive, so it fits in a select.
//
// Each bucket owns one goroutine, which costs nothing while the bucket is full
// and ends with Close. For a limit per client or per byte, which should cost no
// goroutine, use package meter.
package tokenchan

import (
	"cmp"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/feed"
)

// Config describes a [Bucket].
type Config struct {
	// Rate is how fast tokens arrive. Required; at most 10,000,000/s.
	Rate sluice.Rate
	// Burst is how many tokens the bucket holds, at most 1<<20. 0 means 1, which
	// spaces callers evenly.
	Burst int
	// StartEmpty makes the first caller wait too. By default the bucket starts full.
	StartEmpty bool
}

// Bucket holds up to Burst tokens and is refilled at Rate. By time T it has
// granted at most Burst + Rate×T, and callers who keep waiting get all of that,
// even with a Burst of 1. Above 1,000/s tokens arrive a millisecond's worth at a
// time; tokens that came due while a timer was late, up to 20 ms' worth, arrive
// together.
//
// On a busy machine, callers who were granted a token may all get to run at the same
// moment. Up to 500/s a Bucket prevents that, by granting the next token only once the
// last caller runs. It cannot do so after [Bucket.C] has been called.
//
// Use [Bucket.Wait] to block for a token, [Bucket.C] to wait in a select, and
// [Bucket.Allow] to go without when there is none. A Bucket is safe for
// concurrent use.
type Bucket struct {
	feeder feed.Tokens

	// Callers who want one token line up on the feeder's channel. A WaitN needs several
	// in a row, so it holds turn while it collects them, and later callers line up for that.
	turn      chan struct{}
	owed      atomic.Int64 // tokens wanted by those who hold turn or wait for it
	collected atomic.Int64 // tokens taken by the holder of turn, which it may yet put back

	admitted uint64 // the last reported; guarded by feeder.Do
	refused  tally
	waiting  atomic.Int32
	waited   atomic.Int64
}

// New returns a running Bucket, which the caller must Close.
func New(cfg Config) (*Bucket, error) {
	if err := cmp.Or(check.Rate("Rate", cfg.Rate), check.Range("Burst", cfg.Burst, 0, check.MaxBurst)); err != nil {
		return nil, err
	}
	paced := feed.Config{Rate: cfg.Rate, Burst: max(cfg.Burst, 1)}
	if !cfg.StartEmpty {
		paced.Tokens = paced.Burst
	}
	b := &Bucket{feeder: feed.StartTokens(paced), turn: make(chan struct{}, 1)}
	b.turn <- struct{}{}
	return b, nil
}

// C returns the channel of tokens: one receive is one token. Use it in a
// blocking select beside [Bucket.Done]; a select with a default case can miss a
// token that [Bucket.Allow] would find. The channel is never closed, since that
// would hand out tokens for ever. After Close it is empty.
//
// Stored tokens are only counted until the first call of C, which moves them into
// the channel. From then on WaitN(n) costs n receives.
func (b *Bucket) C() <-chan struct{} { return b.feeder.C() }

// Done returns a channel that Close closes.
func (b *Bucket) Done() <-chan struct{} { return b.feeder.Done() }

// Allow takes a token if there is one that no waiter is owed.
func (b *Bucket) Allow() bool {
	var ok bool
	if b.feeder.Asleep() { // it has no token, so a refusal need not disturb it
		ok = b.feeder.Stored() > 0 && b.takeStored()
	} else {
		// The feeder may hold a token that is not stored yet, so ask it. It may store that token
		// before it answers, so then try the stored ones again.
		ok = b.takeStored() || b.feeder.TakeUnsent(b.owed.Load()) || b.takeStored()
	}
	if !ok {
		b.refused.add()
	}
	return ok
}

// takeStored takes a token without blocking, unless that would overtake a WaitN.
func (b *Bucket) takeStored() bool {
	owed := b.owed.Load()
	return (owed == 0 || owed < b.feeder.Stored()) && b.feeder.Poll(1) > 0
}

// SetRate changes the rate, also for callers who are already waiting. A rate of
// 0, such as sluice.PerSecond(0), pauses the bucket: it grants nothing, stored
// tokens included, until the rate is raised.
func (b *Bucket) SetRate(r sluice.Rate) error { return b.feeder.SetRate(r) }

// Stats reports tokens granted by any means as Admitted, false results of Allow
// as Refused, and the callers blocked in Wait and WaitN as Waiting and Waited.
func (b *Bucket) Stats() sluice.Stats {
	s := sluice.Stats{
		Refused: b.refused.sum(),
		Waiting: int(b.waiting.Load()),
		Waited:  arith.Total(b.waited.Load()),
	}
	b.feeder.Do(func() {
		// Tokens that a WaitN has collected do not count yet, since it may put them back. While it is
		// running, collected is its whole n, so the difference can be too low for a moment. Admitted
		// must never fall, so the highest value is kept.
		b.admitted = max(b.admitted, uint64(max(b.feeder.Given()-b.collected.Load(), 0)))
		s.Admitted = b.admitted
	})
	return s
}

// Close empties the bucket, wakes every waiter with [sluice.ErrClosed] and joins
// the bucket's goroutine. It may be called repeatedly and concurrently.
func (b *Bucket) Close() { b.feeder.Stop() }
