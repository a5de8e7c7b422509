package pool

import (
	"context"
	"iter"
	"runtime"

	"github.com/sluice/sluice/internal/check"
)

// Each calls handle for each item of in, under cfg, and returns when all are done, the
// pool has stopped on a failure, or ctx has ended. After an early end, [Unfinished] of its
// error has the items that it had read. Unless Queue is set, it reads about a second's work
// ahead, so ending the source is a gentle stop.
//
// The source is read on a goroutine of its own, and a panic there is raised again in the
// caller. At an early end, Each waits only 100 ms for a source that is blocked, such as on a quiet
// channel, and an item that it yields later is lost. So one that can block should select on ctx.
func Each[In any](ctx context.Context, cfg Config, in iter.Seq[In], handle func(context.Context, In) error) error {
	if in == nil {
		return check.Invalid("sequence", "nil")
	}
	p, err := New(ctx, cfg, handle)
	if err != nil {
		return err
	}
	engine := p.items.Engine
	ahead := newReadAhead(cfg, engine, func() uint64 {
		s := engine.Stats(0)
		return s.Completed + s.Failed
	})
	var inHand []In // read, but not accepted
	source := read(ctx, in, engine, func(item In) bool {
		ahead.count()
		if p.Submit(context.Background(), item) != nil {
			inHand = append(inHand, item)
		}
		return inHand == nil
	})
	select {
	case <-source.done:
	case <-p.Done():
		source.join(stragglerWait)
	}
	if source.ended() && source.panicked != nil {
		p.Close()
		if source.panicked.Value == nil {
			runtime.Goexit()
		}
		panic(source.panicked.Value)
	}
	err = p.Drain(context.Background())
	if err == nil {
		return nil
	}
	left := p.Close()
	if source.ended() {
		left = append(left, inHand...)
	}
	return &unfinishedError[In]{err, left}
}
