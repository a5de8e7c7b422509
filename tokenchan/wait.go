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
	if err := ctx.Err(); err != nil || n <= 0 {
		return cmp.Or(err, check.NotNegative("n", n))
	}
	if n == 1 && b.unclaimed() && b.poll(1) > 0 {
		return nil
	}
	var w wait
	defer b.end(&w)
	if n == 1 && b.owed.Load() == 0 {
		return b.receive(ctx, &w, b.C())
	}
	return b.collect(ctx, &w, int64(n))
}

// collect takes n tokens when its turn has come.
func (b *Bucket) collect(ctx context.Context, w *wait, n int64) (err error) {
	owed := min(n, check.MaxBurst)
	b.owed.Add(owed)
	defer b.owed.Add(-owed)
	select {
	case <-b.turn:
	default:
		if err := b.receive(ctx, w, b.turn); err != nil {
			return err
		}
	}
	have, others := int64(0), int64(-1) // others: what they had taken when this call blocked
	for err == nil {
		b.collected.Store(n)
		for got := int64(1); have < n && got > 0; have += got {
			got = b.poll(n - have)
		}
		if have == n {
			break
		}
		b.collected.Store(have)
		if have > 0 && others < 0 {
			b.feeder.Do(func() { others = b.feeder.Given() - have })
		}
		if err = b.receive(ctx, w, b.C()); err == nil {
			have++
		}
	}
	if err != nil && have > 0 {
		b.feeder.Do(func() {
			if b.feeder.PutBack(have); b.feeder.Given() > others {
				b.feeder.LeaveRoom() // a full Burst on top of a receive from C would be one too many
			}
			b.collected.Store(0)
		})
	}
	b.collected.Store(0)
	b.turn <- struct{}{}
	return err
}

// poll takes up to n tokens without blocking.
func (b *Bucket) poll(n int64) int64 {
	if got := b.feeder.TakeSpare(n); got > 0 {
		return got
	}
	select {
	case <-b.C():
		return 1
	default:
		return 0
	}
}

// wait is one call's time spent blocked. A call that never blocks reads no clock.
type wait struct {
	begun bool
	since time.Duration
}

// receive blocks on c, as part of w.
func (b *Bucket) receive(ctx context.Context, w *wait, c <-chan struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !w.begun {
		*w = wait{true, time.Since(b.origin)}
		b.waiting.Add(1)
	}
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.Done():
		return sluice.ErrClosed
	}
}

func (b *Bucket) end(w *wait) {
	if w.begun {
		b.waiting.Add(-1)
		b.waited.Add(int64(time.Since(b.origin) - w.since))
	}
}
