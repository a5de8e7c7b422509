package parts

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/leakyqueue"
	"github.com/sluice/sluice/meter"
	"github.com/sluice/sluice/pool"
	"github.com/sluice/sluice/priority"
	"github.com/sluice/sluice/tokenchan"
)

// Kinds returns a way to make each kind of Part, by its name.
func Kinds() map[string]func(context.Context, Setup) *Part {
	return map[string]func(context.Context, Setup) *Part{
		"Bucket":        bucketPart,
		"Queue":         queuePart,
		"Pool":          func(ctx context.Context, s Setup) *Part { return poolPart(ctx, s, s.pool(true)) },
		"UnpacedPool":   func(ctx context.Context, s Setup) *Part { return poolPart(ctx, s, s.pool(false)) },
		"Keyed":         manyKeysPart,
		"KeyedOnOneKey": oneKeyPart,
		"Dispatcher":    func(ctx context.Context, s Setup) *Part { return dispatcherPart(ctx, s, priority.Config[int]{}) },
		"TenantsOnAMeter": func(ctx context.Context, s Setup) *Part {
			return dispatcherPart(ctx, s, priority.Config[int]{Key: keyOf, Limiter: Must(meter.New(s.limit(s.Rate)))})
		},
		"AdaptivePool": func(ctx context.Context, s Setup) *Part {
			cfg := s.pool(true)
			cfg.Adaptive = true
			return poolPart(ctx, s, cfg)
		},
		"BatchedPool":             func(ctx context.Context, s Setup) *Part { return batchedPart(ctx, s, s.pool(true)) },
		"BatchesOnAQuota":         batchesOnAQuotaPart,
		"OrderedKeys":             orderedPart,
		"Gate":                    gatePart,
		"Meter":                   meterPart,
		"KeyLimiter":              storePart,
		"KeyLimiterOnAUsersStore": usersStorePart,
		"Quota":                   func(_ context.Context, s Setup) *Part { return quotaPart(s, nil, func() {}) },
		"QuotaOnAStore":           sharedQuotaPart,
	}
}

// limiter makes a part of a type that grants tokens and holds no items.
func (s Setup) limiter(wait, try func(context.Context, int) error, stop func()) *Part {
	count := func(take func(context.Context, int) error) func(context.Context, int) error {
		return func(ctx context.Context, id int) error {
			err := take(ctx, id)
			if err == nil {
				s.Took(id)
			}
			return err
		}
	}
	return &Part{Call: count(wait), Try: count(try), Close: func() []int { stop(); return nil }}
}

func refusal(allowed bool) error {
	if allowed {
		return nil
	}
	return sluice.ErrFull
}

func bucketPart(_ context.Context, s Setup) *Part {
	b := Must(tokenchan.New(tokenchan.Config{Rate: s.Rate, Burst: s.Burst}))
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
	p.SetRate, p.Stats = b.SetRate, func() { b.Stats() }
	return p
}

func queuePart(_ context.Context, s Setup) *Part {
	q := Must(leakyqueue.New[int](leakyqueue.Config{Rate: s.Rate, Capacity: s.Queue}))
	p := &Part{
		Call: q.Push, Try: func(_ context.Context, id int) error { return q.TryPush(id) },
		SetRate: q.SetRate, Stats: func() { q.Stats() }, Drain: q.Drain, Close: q.Close,
	}
	p.Consumer.Go(func() {
		for id := range q.Out() {
			s.Took(id)
		}
	})
	return p
}

func (s Setup) pool(paced bool) pool.Config {
	cfg := pool.Config{Workers: s.Workers, Queue: s.Queue, OnError: s.OnError}
	if paced {
		cfg.Rate, cfg.Burst = s.Rate, s.Burst
	}
	return cfg
}

func poolPart(ctx context.Context, s Setup, cfg pool.Config) *Part {
	return partOf(Must(pool.New(ctx, cfg, s.Handle)), cfg)
}

func partOf(p *pool.Pool[int], cfg pool.Config) *Part {
	return &Part{
		Call: p.Submit, Try: p.TrySubmit, SetWorkers: p.SetWorkers, Stats: func() { p.Stats() },
		Do: p.Do, Drain: p.Drain, Shutdown: p.Shutdown, Close: p.Close, Unpaced: cfg.Rate.N == 0 && cfg.Limiter == nil,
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

func namedPart(l named, name func(id int) string, stats func()) *Part {
	return &Part{
		Call:       func(ctx context.Context, id int) error { return l.Submit(ctx, name(id), id) },
		Try:        func(ctx context.Context, id int) error { return l.TrySubmit(ctx, name(id), id) },
		Do:         func(ctx context.Context, id int) error { return l.Do(ctx, name(id), id) },
		SetWorkers: l.SetWorkers, Stats: stats, Drain: l.Drain, Shutdown: l.Shutdown,
		Close: func() []int { return slices.Concat(slices.Collect(maps.Values(l.Close()))...) },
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
func manyKeysPart(ctx context.Context, s Setup) *Part {
	k := Must(pool.NewKeyed(ctx, s.pool(true), pool.PerKey{Rate: s.Rate, Workers: 2, Queue: 2}, s.Handle))
	p := namedPart(k, keyOf, func() { k.Stats() })
	p.Remove = func(id int) []int { return k.Remove(keyOf(id)) }
	return p
}

// oneKeyPart is bound by its key's rate.
func oneKeyPart(ctx context.Context, s Setup) *Part {
	k := Must(pool.NewKeyed(ctx, s.pool(false), pool.PerKey{Rate: s.Rate, Burst: s.Burst}, s.Handle))
	p := namedPart(k, func(int) string { return "key" }, func() { k.Stats() })
	p.SetRate = func(r sluice.Rate) error { return k.Override("key", pool.PerKey{Rate: r}) }
	return p
}

func tierOf(id int) string { return []string{"high", "low"}[id%2] }

func (s Setup) tiers(total sluice.Rate) priority.Limits {
	return priority.Limits{Total: total, Burst: s.Burst, Tiers: []priority.Tier{
		{Name: "high", Queue: s.Queue},
		{Name: "low", Queue: s.Queue, MaxWait: 5 * s.Rate.Per / time.Duration(s.Rate.N)},
	}}
}

func dispatcherPart(ctx context.Context, s Setup, cfg priority.Config[int]) *Part {
	cfg.Limits, cfg.Workers, cfg.OnError = s.tiers(s.Rate), s.Workers, s.OnError
	cfg.OnDrop = func(_ string, id int, _ error) { s.Drop(id) }
	d := Must(priority.New(ctx, cfg, s.Handle))
	p := namedPart(d, tierOf, func() { d.Stats() })
	p.SetRate = func(r sluice.Rate) error { return d.SetLimits(s.tiers(r)) }
	return p
}

func gatePart(_ context.Context, s Setup) *Part {
	g := Must(priority.NewGate(s.tiers(s.Rate)))
	p := s.limiter(
		func(ctx context.Context, id int) error { return g.Wait(ctx, tierOf(id)) },
		func(_ context.Context, id int) error { return refusal(g.Allow(tierOf(id))) },
		g.Close)
	p.SetRate, p.Stats = func(r sluice.Rate) error { return g.SetLimits(s.tiers(r)) }, func() { g.Stats() }
	return p
}

func (s Setup) limit(r sluice.Rate) sluice.Limit {
	return sluice.Limit{Algorithm: sluice.TokenBucket, Rate: r, Burst: s.Burst}
}

func meterPart(_ context.Context, s Setup) *Part {
	m := Must(meter.New(s.limit(s.Rate)))
	p := s.limiter(
		func(ctx context.Context, _ int) error { return m.Wait(ctx) },
		func(context.Context, int) error { return refusal(m.Allow()) },
		func() {})
	p.SetRate, p.Stats = func(r sluice.Rate) error { return m.SetLimit(s.limit(r)) }, func() { m.Stats() }
	p.OwnsNone = true
	return p
}

// storePart waits through a KeyLimiter, and tries on its meter.Store directly,
// with a second claim on a window.
func storePart(_ context.Context, s Setup) *Part {
	store := Must(meter.NewStore(meter.StoreConfig{}))
	k := Must(sluice.ForKey(store, "key", s.limit(s.Rate)))
	p := s.limiter(func(ctx context.Context, _ int) error { return k.Wait(ctx) }, func(ctx context.Context, id int) error {
		window := sluice.Limit{Algorithm: sluice.FixedWindow + sluice.Algorithm(id%3), Rate: sluice.Rate{N: 20, Per: 10 * time.Millisecond}}
		ds, err := store.TakeAll(ctx, []sluice.Claim{{Key: "key", Limit: s.limit(s.Rate)}, {Key: keyOf(id), Limit: window}})
		if err != nil {
			return err
		}
		return refusal(ds[0].Allowed)
	}, store.Close)
	p.Stats, p.OwnsNone = func() { store.Stats() }, true
	return p
}
