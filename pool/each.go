package pool

import (
	"context"
	"iter"
	"runtime"

	"github.com/sluice/sluice/internal/check"
)

// Each calls handle for each item of in, under cfg, and returns when all are done, the
// pool has stopped on a failure, or ctx has ended. Items that were read but not handled
// are not handed back: for a source that can be read only once, use a [Pool].
//
// The source is read on a goroutine of its own, and a panic there is raised again in
// the caller. Each does not wait for a source that is blocked, such as on a quiet
// channel: that goroutine ends when the source next yields or returns.
func Each[In any](ctx context.Context, cfg Config, in iter.Seq[In], handle func(context.Context, In) error) error {
	if in == nil {
		return check.Invalid("sequence", "nil")
	}
	p, err := New(ctx, cfg, handle)
	if err != nil {
		return err
	}
	source := read(in, func(item In) bool { return p.Submit(context.Background(), item) == nil }, p.engine.Seal)
	select {
	case <-source.done:
	case <-p.Done():
		source.join()
	}
	if source.ended() && source.panicked != nil {
		p.Close()
		if source.panicked.Value == nil {
			runtime.Goexit()
		}
		panic(source.panicked.Value)
	}
	return p.Drain(context.Background())
}
