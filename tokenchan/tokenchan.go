// Package tokenchan is a token bucket made of a buffered channel that a ticker
// feeds. Taking a token is a channel receive, so it fits in a select.
//
// Each bucket owns one goroutine, which costs nothing while the bucket is full
// and ends with Close. For a limit per client or per byte, which should cost no
// goroutine, use package meter.
package tokenchan

import (
	"cmp"
	"sync/atomic"
	"time"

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
// Use [Bucket.Wait] to block for a token, [Bucket.C] to wait in a select, and
// [Bucket.Allow] to go without when there is none. A Bucket is safe for
// concurrent use.
type Bucket struct {
	feeder *feed.Sender[struct{}]

	// Plain waiters line up on the token channel itself. A WaitN needs several
	// tokens in a row, so it holds turn, and whoever comes later lines up for that.
	turn      chan struct{}
	owed      atomic.Int64 // to those who hold turn or wait for it
	collected atomic.Int64 // by the holder of turn, and not yet granted

	admitted uint64 // the last reported; guarded by feeder.Do
	refused  atomic.Uint64
	waiting  atomic.Int32
	waited   atomic.Int64
	origin   time.Time
}

// New returns a running Bucket, which the caller must Close.
func New(cfg Config) (*Bucket, error) {
	if err := cmp.Or(check.Rate("Rate", cfg.Rate), check.Range("Burst", cfg.Burst, 0, check.MaxBurst)); err != nil {
		return nil, err
	}
	paced := feed.Config{Rate: cfg.Rate, Burst: max(cfg.Burst, 1), Share: true}
	if !cfg.StartEmpty {
		paced.Tokens = paced.Burst
	}
	b := &Bucket{feeder: feed.NewSender[struct{}](paced), turn: make(chan struct{}, 1), origin: time.Now()}
	b.turn <- struct{}{}
	b.feeder.Start(func() {
		for !b.feeder.Stopped() {
			b.feeder.Send(struct{}{})
		}
	})
	b.feeder.Do(func() {}) // returns once the channel is filled
	return b, nil
}

// C returns the channel of tokens: one receive is one token. Use it in a
// blocking select beside [Bucket.Done]; a select with a default case can miss a
// token that [Bucket.Allow] would find. The channel is never closed, since that
// would hand out tokens for ever. After Close it is empty.
func (b *Bucket) C() <-chan struct{} { return b.feeder.C() }

// Done returns a channel that Close closes.
func (b *Bucket) Done() <-chan struct{} { return b.feeder.Done() }

// Allow takes a token if there is one that no waiter is owed.
func (b *Bucket) Allow() bool {
	if b.unclaimed() {
		// Asleep is read first: it vouches that the tokens of that moment are in
		// the channel. Otherwise the feeder may be carrying some there.
		asleep := b.feeder.Asleep()
		if b.poll(1) > 0 || !asleep && (b.feeder.TakeOffer() || b.poll(1) > 0) {
			return true
		}
	}
	b.refused.Add(1)
	return false
}

// unclaimed reports that taking a token now would not overtake a WaitN.
func (b *Bucket) unclaimed() bool {
	owed := b.owed.Load()
	return owed == 0 || owed < int64(len(b.C()))
}

// SetRate changes the rate, also for callers who are already waiting. A rate of
// 0, such as sluice.PerSecond(0), pauses the bucket: it grants nothing, stored
// tokens included, until the rate is raised.
func (b *Bucket) SetRate(r sluice.Rate) error { return b.feeder.SetRate(r) }

// Stats reports tokens granted by any means as Admitted, false results of Allow
// as Refused, and the callers blocked in Wait and WaitN as Waiting and Waited.
func (b *Bucket) Stats() sluice.Stats {
	s := sluice.Stats{
		Refused: b.refused.Load(),
		Waiting: int(b.waiting.Load()),
		Waited:  arith.Total(b.waited.Load()),
	}
	b.feeder.Do(func() {
		// What a WaitN holds is known only while it blocks, so the count can dip.
		b.admitted = max(b.admitted, uint64(max(b.feeder.Given()-b.collected.Load(), 0)))
		s.Admitted = b.admitted
	})
	return s
}

// Close empties the bucket, wakes every waiter with [sluice.ErrClosed] and joins
// the bucket's goroutine. It may be called repeatedly and concurrently.
func (b *Bucket) Close() { b.feeder.Stop() }
