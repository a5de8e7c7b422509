package tokenchan

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
)

// Wait blocks until it has a token. It fails with ctx's error, or with
// [sluice.ErrClosed], and has then taken nothing.
func (b *Bucket) Wait(ctx context.Context) error { return b.WaitN(ctx, 1) }

// WaitN blocks until it has n tokens, which may be more than Burst. Later callers
// wait behind it, while receives from C take turns with it. If it fails, it puts
// back as many of the tokens it had collected as the bucket can hold.
func (b *Bucket) WaitN(ctx context.Context, n int) error {
	if ctx.Err() != nil || n <= 0 {
		return cmp.Or(ctx.Err(), check.NotNegative("n", n))
	}
	if n == 1 && b.takeStored() {
		return nil
	}
	if n > 1 && b.owed.Load() == 0 && b.feeder.TakeLent(int64(n), int64(n)) > 0 {
		return nil
	}
	var w wait
	defer b.endWait(&w)
	if n == 1 && b.owed.Load() == 0 {
		return b.receiveToken(ctx, &w)
	}
	return b.collect(ctx, &w, int64(n))
}

// collect waits for its turn, and then takes n tokens as they come.
func (b *Bucket) collect(ctx context.Context, w *wait, n int64) error {
	owed := min(n, check.MaxBurst) // more makes no difference, and the sum must not overflow
	b.owed.Add(owed)
	defer b.owed.Add(-owed)
	select {
	case <-b.turn:
	default:
		if err := b.receive(ctx, w, b.turn, nil); err != nil {
			return err
		}
	}
	defer func() {
		b.collected.Store(0)
		b.turn <- struct{}{}
	}()

	var have int64
	givenToOthers := int64(-1) // see putBack; -1 until this call blocks with tokens in hand
	for {
		b.collected.Store(n) // until it blocks, so that Stats counts none that may yet go back
		have += b.takeUpTo(n - have)
		if have == n {
			return nil
		}
		b.collected.Store(have)
		if have > 0 && givenToOthers < 0 {
			b.feeder.Do(func() { givenToOthers = b.feeder.Given() - have })
		}
		if err := b.receiveToken(ctx, w); err != nil {
			b.putBack(have, givenToOthers)
			return err
		}
		have++
	}
}

// takeUpTo takes as many of n tokens as it can without blocking.
func (b *Bucket) takeUpTo(n int64) (taken int64) {
	for taken < n {
		got := b.feeder.Poll(n - taken)
		if got == 0 {
			break
		}
		taken += got
	}
	return taken
}

// putBack returns the tokens of a WaitN that failed. givenToOthers is how many tokens all other
// callers had been given when it began to hold them.
func (b *Bucket) putBack(n, givenToOthers int64) {
	if n == 0 {
		return
	}
	b.feeder.Do(func() {
		b.feeder.PutBack(n)
		// If a receive from C has had a token since, that may have been this very instant. Were the
		// bucket full again now, Burst+1 could go at once.
		if b.feeder.Given() > givenToOthers {
			b.feeder.LeaveRoom()
		}
		b.collected.Store(0)
	})
}

// wait is one call's time spent blocked. A call that never blocks reads no clock.
type wait struct {
	begun bool
	since time.Duration
}

func (b *Bucket) receiveToken(ctx context.Context, w *wait) error {
	c, handOver := b.feeder.Channels()
	return b.receive(ctx, w, c, handOver)
}

// receive blocks until it has a value from c or handOver, and counts the time in w.
func (b *Bucket) receive(ctx context.Context, w *wait, c <-chan struct{}, handOver <-chan bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !w.begun {
		*w = wait{true, b.feeder.Now()}
		b.waiting.Add(1)
	}
	select {
	case <-c:
		return nil
	case confirm := <-handOver:
		if confirm {
			b.feeder.Confirm()
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.Done():
		return sluice.ErrClosed
	}
}

// endWait counts the time that a call was blocked, if it was.
func (b *Bucket) endWait(w *wait) {
	if w.begun {
		b.waiting.Add(-1)
		b.waited.Add(int64(b.feeder.Now() - w.since))
	}
}
