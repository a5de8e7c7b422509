package pool

import (
	"cmp"
	"context"
	"iter"
	"math"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/workers"
)

// Map calls f for each item of in, under cfg, and yields the results in the order of in. When an
// item fails, Map starts none after it, and yields every earlier result and then the error, whose
// [Unfinished] has the other items that it had read. But if OnError accepts the failure, Map
// yields that [*sluice.ItemError] in the item's place, and goes on.
//
// So that a slow source delays no result, in is read on a goroutine of its own, as in [Each]. Map
// reads at most Workers+Queue items ahead of its loop. If Queue is unset, that is about a second's
// work, or up to 1024 results behind a slow item. When the loop ends, early or not, every call of
// f has returned. Leaving the loop discards what was read ahead: to keep that, cancel ctx instead.
func Map[In, Out any](ctx context.Context, cfg Config, in iter.Seq[In], f func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		m := &mapping[In, Out]{f: f, onError: cfg.OnError}
		if err := m.run(ctx, cfg, in, yield); err != nil {
			yield(*new(Out), err)
		}
	}
}

// A mapping is one run of Map. Three parties work on a chain of slots, one for each item in the
// order read: the reader fills a slot and submits it to a pool, a worker marks it done, and the
// caller's loop follows the chain, waiting for each slot in turn. The chain is a channel that
// needs no size, and ends in an empty slot.
type mapping[In, Out any] struct {
	f       func(context.Context, In) (Out, error)
	onError func(*sluice.ItemError) error
	pool    *workers.Items[*slot[In, Out]]

	failedAt atomic.Int64                  // the index of the earliest item whose failure ends the loop
	current  atomic.Pointer[slot[In, Out]] // the one that the loop is waiting for, or yielding
	finished signal                        // a slot is done
	moved    signal                        // the loop has gone on to the next
}

// A slot is one item and its result.
type slot[In, Out any] struct {
	index int64
	in    In
	out   Out
	err   error
	done  atomic.Bool
	next  atomic.Pointer[slot[In, Out]] // nil until in is set
}

// run is the caller's loop. It returns the error to yield last, if any.
func (m *mapping[In, Out]) run(ctx context.Context, cfg Config, in iter.Seq[In], yield func(Out, error) bool) error {
	if in == nil || m.f == nil {
		return check.Invalid("sequence or function", "nil")
	}
	if err := m.start(ctx, cfg); err != nil {
		return err
	}
	engine, s := m.pool.Engine, m.current.Load()
	source := read(ctx, in, engine, m.filler(cfg))
	defer source.join(0)
	defer m.pool.Close()

	for m.finished.await(s.done.Load, engine.Done()) && s.index != m.failedAt.Load() {
		if !yield(s.out, s.err) {
			return nil
		}
		s = s.next.Load()
		m.current.Store(s)
		m.moved.raise()
	}
	return m.end(s, source)
}

// end stops the pool and the reader, once the loop can get no further than s. It returns why, with
// the items from s on, or nil if the source simply ended.
func (m *mapping[In, Out]) end(s *slot[In, Out], source *reader) error {
	err := s.err
	if err == nil {
		err = m.pool.Engine.Drain(context.Background()) // it has stopped already, and says why
	}
	m.pool.Close()
	source.join(stragglerWait)
	if err == nil && source.panicked != nil { // with no error, the reader has ended, so this is safe to read
		err = source.panicked
	}
	if err == nil {
		return nil
	}
	var left []In
	for ; s.next.Load() != nil; s = s.next.Load() {
		left = append(left, s.in)
	}
	return &unfinishedError[In]{err, left}
}

// start makes the pool, and a chain of one empty slot.
func (m *mapping[In, Out]) start(ctx context.Context, cfg Config) error {
	m.finished, m.moved = make(signal, 1), make(signal, 1)
	m.failedAt.Store(math.MaxInt64)
	m.current.Store(new(slot[In, Out]))
	cost, err := workers.CostOf[In](cfg.Limiter)
	if err != nil {
		return err
	}
	funcs := workers.Funcs[*slot[In, Out]]{Handle: m.handle}
	if cost != nil {
		funcs.Cost = func(s *slot[In, Out]) map[string]int { return cost(s.in) }
	}
	cfg.OnError = m.failed
	base, err := cfg.complete(workers.Config{OutliveLimiter: true}, workers.DefaultQueue)
	if err == nil {
		m.pool, err = workers.New(ctx, base, funcs)
	}
	return err
}

func (m *mapping[In, Out]) handle(ctx context.Context, s *slot[In, Out]) error {
	if s.index > m.failedAt.Load() { // the loop will never get this far
		return nil
	}
	out, err := m.f(ctx, s.in)
	if err == nil {
		s.out = out
		m.finish(s)
	}
	return err
}

// failed is the pool's OnError. It never stops the pool, since the earlier items are to go on.
func (m *mapping[In, Out]) failed(failure *sluice.ItemError) error {
	s := failure.Item.(*slot[In, Out])
	if s.index > m.failedAt.Load() {
		return nil
	}
	failure.Item = s.in
	fatal := failure.Err
	workers.Catch(func() {
		if m.onError != nil {
			fatal = m.onError(failure)
		}
	}, func(panicked *sluice.PanicError) {
		if panicked != nil {
			fatal = panicked
		}
		s.err = cmp.Or[error](fatal, failure)
		if fatal != nil { // only the earlier items go on
			m.failedAt.Store(s.index)
			m.pool.Engine.Seal()
			m.pool.Remove("", func(other *slot[In, Out]) bool { return other.index > s.index })
		}
		m.finish(s)
	})
	return nil
}

// finish marks s done, and wakes the loop if that is waiting for it.
func (m *mapping[In, Out]) finish(s *slot[In, Out]) {
	s.done.Store(true)
	if m.current.Load() == s {
		m.finished.raise()
	}
}

// filler returns the function that puts each item read into the next slot, submits it, and waits
// until another may be read.
func (m *mapping[In, Out]) filler(cfg Config) func(In) bool {
	empty := m.current.Load()
	ahead := newReadAhead(cfg, m.pool.Engine, func() uint64 { return uint64(m.current.Load().index) })
	// The whole window is for getting past a slow item. A slow loop would only pay for calls
	// whose results it may never take.
	window := int64(cfg.Workers + cmp.Or(cfg.Queue, workers.DefaultQueue))
	hasRoom := func() bool {
		current := m.current.Load()
		held := empty.index - current.index
		return held < int64(cfg.Workers)+ahead.limit.Load() || held < window && !current.done.Load()
	}
	return func(item In) bool {
		s := empty
		s.in, empty = item, &slot[In, Out]{index: s.index + 1}
		s.next.Store(empty)
		ahead.count()
		return m.pool.Submit(context.Background(), 0, "", s, true) == nil && m.moved.await(hasRoom, m.pool.Engine.Done())
	}
}

// A signal wakes a goroutine to look again at a condition.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await waits for ready, and gives up if end comes without it.
func (s signal) await(ready func() bool, end <-chan struct{}) bool {
	for !ready() {
		select {
		case <-s:
		case <-end:
			return ready()
		}
	}
	return true
}
