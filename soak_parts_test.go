package sluice_test

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/tokenchan"
)

// part is any of the stateful types behind one face, for the leak, soak and
// stop tests. A function that the type lacks is nil.
type part struct {
	call, try       func(ctx context.Context, id int) error // with and without blocking
	setRate         func(sluice.Rate) error
	setWorkers      func(int) error
	stats           func()
	drain, shutdown func(context.Context) error
	do              func(ctx context.Context, id int) error
	remove          func(id int) []int // the items of its key
	close           func() []int

	unpaced  bool
	refills  bool           // also while its rate is 0
	ownsNone bool           // of its waiters, so only their contexts end them
	consumer sync.WaitGroup // the test's own goroutine, if the type needs one
}

// setup is what a part is made from. Each item that it accepts must come back
// once: to took, to handle, to drop, to onError, or from remove or close.
type setup struct {
	rate                  sluice.Rate
	burst, workers, queue int
	took                  func(id int) // a token, or an item from a channel
	handle                func(ctx context.Context, id int) error
	drop                  func(id int)
	onError               func(*sluice.ItemError) error
}

var parts = map[string]func(context.Context, setup) *part{
	"Bucket":        bucketPart,
	"Queue":         queuePart,
	"Pool":          func(ctx context.Context, s setup) *part { return poolPart(ctx, s, s.pool(true)) },
	"UnpacedPool":   func(ctx context.Context, s setup) *part { return poolPart(ctx, s, s.pool(false)) },
	"Keyed":         manyKeysPart,
	"KeyedOnOneKey": oneKeyPart,
	"Dispatcher":    func(ctx context.Context, s setup) *part { return dispatcherPart(ctx, s, priority.Config[int]{}) },
	"TenantsOnAMeter": func(ctx context.Context, s setup) *part {
		return dispatcherPart(ctx, s, priority.Config[int]{Key: keyOf, Limiter: must(meter.New(s.limit(s.rate)))})
	},
	"AdaptivePool": func(ctx context.Context, s setup) *part {
		cfg := s.pool(true)
		cfg.Adaptive = true
		return poolPart(ctx, s, cfg)
	},
	"Gate":       gatePart,
	"Meter":      meterPart,
	"KeyLimiter": storePart,
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// limiter makes a part of a type that grants tokens and holds no items.
func (s setup) limiter(wait, try func(context.Context, int) error, stop func()) *part {
	count := func(take func(context.Context, int) error) func(context.Context, int) error {
		return func(ctx context.Context, id int) error {
			err := take(ctx, id)
			if err == nil {
				s.took(id)
			}
			return err
		}
	}
	return &part{call: count(wait), try: count(try), close: func() []int { stop(); return nil }}
}

func refusal(allowed bool) error {
	if allowed {
		return nil
	}
	return sluice.ErrFull
}

func bucketPart(_ context.Context, s setup) *part {
	b := must(tokenchan.New(tokenchan.Config{Rate: s.rate, Burst: s.burst}))
	p := s.limiter(func(ctx context.Context, id int) error {
		if id%4 > 0 {
			return b.WaitN(ctx, 1+id%8/7) // now and then it pays double
		}
		select {
		case <-b.C():
			return nil
		case <-b.Done():
			return sluice.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}, func(context.Context, int) error { return refusal(b.Allow()) }, b.Close)
	p.setRate, p.stats = b.SetRate, func() { b.Stats() }
	return p
}

func queuePart(_ context.Context, s setup) *part {
	q := must(leakyqueue.New[int](leakyqueue.Config{Rate: s.rate, Capacity: s.queue}))
	p := &part{
		call: q.Push, try: func(_ context.Context, id int) error { return q.TryPush(id) },
		setRate: q.SetRate, stats: func() { q.Stats() }, drain: q.Drain, close: q.Close,
	}
	p.consumer.Go(func() {
		for id := range q.Out() {
			s.took(id)
		}
	})
	return p
}

func (s setup) pool(paced bool) pool.Config {
	cfg := pool.Config{Workers: s.workers, Queue: s.queue, OnError: s.onError}
	if paced {
		cfg.Rate, cfg.Burst = s.rate, s.burst
	}
	return cfg
}

func poolPart(ctx context.Context, s setup, cfg pool.Config) *part {
	p := must(pool.New(ctx, cfg, s.handle))
	return &part{
		call: p.Submit, try: p.TrySubmit, setWorkers: p.SetWorkers, stats: func() { p.Stats() },
		do: p.Do, drain: p.Drain, shutdown: p.Shutdown, close: p.Close, unpaced: cfg.Rate.N == 0,
	}
}

// named is what Keyed and Dispatcher have in common.
type named interface {
	Submit(ctx context.Context, name string, id int) error
	TrySubmit(ctx context.Context, name string, id int) error
	Do(ctx context.Context, name string, id int) error
	Shutdown(context.Context) error
	SetWorkers(int) error
	Drain(context.Context) error
	Close() map[string][]int
}

func namedPart(l named, name func(id int) string, stats func()) *part {
	return &part{
		call:       func(ctx context.Context, id int) error { return l.Submit(ctx, name(id), id) },
		try:        func(ctx context.Context, id int) error { return l.TrySubmit(ctx, name(id), id) },
		do:         func(ctx context.Context, id int) error { return l.Do(ctx, name(id), id) },
		setWorkers: l.SetWorkers, stats: stats, drain: l.Drain, shutdown: l.Shutdown,
		close: func() []int { return slices.Concat(slices.Collect(maps.Values(l.Close()))...) },
	}
}

// keyOf picks one of a few keys or, now and then, one that is used once and must
// be forgotten. Those are too rare to weigh on the heap unless they pile up.
func keyOf(id int) string {
	if id%32 > 0 {
		id %= 3
	}
	return strconv.Itoa(id)
}

// manyKeysPart is bound by its overall rate.
func manyKeysPart(ctx context.Context, s setup) *part {
	k := must(pool.NewKeyed(ctx, s.pool(true), pool.PerKey{Rate: s.rate, Workers: 2, Queue: 2}, s.handle))
	p := namedPart(k, keyOf, func() { k.Stats() })
	p.remove = func(id int) []int { return k.Remove(keyOf(id)) }
	return p
}

// oneKeyPart is bound by its key's rate.
func oneKeyPart(ctx context.Context, s setup) *part {
	k := must(pool.NewKeyed(ctx, s.pool(false), pool.PerKey{Rate: s.rate, Burst: s.burst}, s.handle))
	p := namedPart(k, func(int) string { return "key" }, func() { k.Stats() })
	p.setRate = func(r sluice.Rate) error { return k.Override("key", pool.PerKey{Rate: r}) }
	return p
}

func tierOf(id int) string { return []string{"high", "low"}[id%2] }

func (s setup) tiers(total sluice.Rate) priority.Limits {
	return priority.Limits{Total: total, Burst: s.burst, Tiers: []priority.Tier{
		{Name: "high", Queue: s.queue},
		{Name: "low", Queue: s.queue, MaxWait: 5 * s.rate.Per / time.Duration(s.rate.N)},
	}}
}

func dispatcherPart(ctx context.Context, s setup, cfg priority.Config[int]) *part {
	cfg.Limits, cfg.Workers, cfg.OnError = s.tiers(s.rate), s.workers, s.onError
	cfg.OnDrop = func(_ string, id int, _ error) { s.drop(id) }
	d := must(priority.New(ctx, cfg, s.handle))
	p := namedPart(d, tierOf, func() { d.Stats() })
	p.setRate = func(r sluice.Rate) error { return d.SetLimits(s.tiers(r)) }
	return p
}

func gatePart(_ context.Context, s setup) *part {
	g := must(priority.NewGate(s.tiers(s.rate)))
	p := s.limiter(
		func(ctx context.Context, id int) error { return g.Wait(ctx, tierOf(id)) },
		func(_ context.Context, id int) error { return refusal(g.Allow(tierOf(id))) },
		g.Close)
	p.setRate, p.stats = func(r sluice.Rate) error { return g.SetLimits(s.tiers(r)) }, func() { g.Stats() }
	return p
}

func (s setup) limit(r sluice.Rate) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: r, Burst: s.burst}
}

func meterPart(_ context.Context, s setup) *part {
	m := must(meter.New(s.limit(s.rate)))
	p := s.limiter(
		func(ctx context.Context, _ int) error { return m.Wait(ctx) },
		func(context.Context, int) error { return refusal(m.Allow()) },
		func() {})
	p.setRate, p.stats = func(r sluice.Rate) error { return m.SetLimit(s.limit(r)) }, func() { m.Stats() }
	p.ownsNone = true
	return p
}

// storePart waits through a KeyLimiter, and tries on its meter.Store directly,
// with a second claim on a window.
func storePart(_ context.Context, s setup) *part {
	store := must(meter.NewStore(meter.StoreConfig{}))
	k := must(sluice.ForKey(store, "key", s.limit(s.rate)))
	p := s.limiter(func(ctx context.Context, _ int) error { return k.Wait(ctx) }, func(ctx context.Context, id int) error {
		window := sluice.Limit{Algorithm: sluice.FixedWindow + sluice.Algorithm(id%3), Rate: sluice.Rate{N: 20, Per: 10 * time.Millisecond}}
		ds, err := store.TakeAll(ctx, []sluice.Claim{{Key: "key", Limit: s.limit(s.rate)}, {Key: keyOf(id), Limit: window}})
		if err != nil {
			return err
		}
		return refusal(ds[0].Allowed)
	}, store.Close)
	p.stats, p.ownsNone = func() { store.Stats() }, true
	return p
}

// stream runs Map or Each to its end. Map gives each result to more, and its loop
// is left when that says false.
type stream func(ctx context.Context, s setup, ids iter.Seq[int], more func(id int) bool) error

var streams = map[string]stream{
	"Each": func(ctx context.Context, s setup, ids iter.Seq[int], _ func(int) bool) error {
		return pool.Each(ctx, s.pool(true), ids, s.handle)
	},
	"Map": func(ctx context.Context, s setup, ids iter.Seq[int], more func(int) bool) error {
		echo := func(ctx context.Context, id int) (int, error) { return id, s.handle(ctx, id) }
		for id, err := range pool.Map(ctx, s.pool(true), ids, echo) {
			if err != nil || !more(id) {
				return err
			}
		}
		return nil
	},
}

// ledger holds the items that were accepted and have not come back (1), or that
// came back once too often (below 0).
type ledger struct {
	mu   sync.Mutex
	open map[int]int
}

func (l *ledger) add(id, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = make(map[int]int)
	}
	if l.open[id] += n; l.open[id] == 0 {
		delete(l.open, id)
	}
}

// offer makes a call for id, and records it if it was accepted.
func (l *ledger) offer(ctx context.Context, call func(context.Context, int) error, id int) error {
	err := call(ctx, id)
	if err == nil {
		l.add(id, 1)
	}
	return err
}

func (l *ledger) settle(id int) { l.add(id, -1) }

func (l *ledger) closePart(p *part) {
	for _, id := range p.close() {
		l.settle(id)
	}
}
