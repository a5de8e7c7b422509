package main

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/destel/rill"
	"github.com/panjf2000/ants/v2"
	concpool "github.com/sourcegraph/conc/pool"
	"github.com/sourcegraph/conc/stream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/bench/internal/kit"
	"github.com/sluice/sluice/pool"
)

const workers = 8 // unless a benchmark names another number

func nothing(context.Context, int) error { return nil }

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range n {
			if !yield(i) {
				return
			}
		}
	}
}

// BenchmarkPoolItem is an item of an unpaced pool, from making the pool to draining it. An item does
// nothing, or sleeps as a call over the network would.
func BenchmarkPoolItem(b *testing.B) {
	for _, c := range []struct {
		name                string
		workers, submitters int
		work                func(int)
	}{
		{"workers=4", 4, 1, func(int) {}},
		{"workers=1000/submitters=8", 1000, 8, func(int) {}},
		{"workers=256/sleep=1ms", 256, 1, func(int) { time.Sleep(time.Millisecond) }},
	} {
		b.Run(c.name+"/by=sluice", func(b *testing.B) {
			ctx := b.Context()
			p := kit.Must(pool.New(ctx, pool.Config{Workers: c.workers}, func(_ context.Context, i int) error { c.work(i); return nil }))
			spread(c.submitters, b.N, func(_, i int) { kit.Check(p.Submit(ctx, i)) })
			kit.Check(p.Drain(ctx))
		})
		b.Run(c.name+"/by=pond", func(b *testing.B) {
			p := pond.NewPool(c.workers)
			spread(c.submitters, b.N, func(_, i int) { kit.Check(p.Go(func() { c.work(i) })) })
			p.StopAndWait()
		})
		b.Run(c.name+"/by=conc", func(b *testing.B) {
			p := concpool.New().WithMaxGoroutines(c.workers)
			spread(c.submitters, b.N, func(_, i int) { p.Go(func() { c.work(i) }) })
			p.Wait()
		})
		b.Run(c.name+"/by=ants", func(b *testing.B) {
			p := kit.Must(ants.NewPoolWithFuncGeneric(c.workers, c.work))
			spread(c.submitters, b.N, func(_, i int) { kit.Check(p.Invoke(i)) })
			kit.Check(p.ReleaseTimeout(time.Minute))
		})
		b.Run(c.name+"/by=errgroup", func(b *testing.B) {
			var g errgroup.Group
			g.SetLimit(c.workers)
			spread(c.submitters, b.N, func(_, i int) { g.Go(func() error { c.work(i); return nil }) })
			kit.Check(g.Wait())
		})
	}
}

// BenchmarkDo has each caller hand over an item that does nothing, and wait for its error.
func BenchmarkDo(b *testing.B) {
	for _, callers := range []int{1, 1000, 10_000} {
		// Starting the callers would outweigh a few calls from each, so each makes at least twenty.
		run := func(b *testing.B, do func() error) {
			calls := max(b.N, 20*callers)
			spread(callers, calls, func(_, _ int) { kit.Check(do()) })
			b.ReportMetric(float64(b.Elapsed())/float64(calls), "ns/op")
		}
		b.Run(fmt.Sprintf("callers=%d/by=sluice", callers), func(b *testing.B) {
			ctx := context.Background() // pond's calls cannot be cancelled either
			p := kit.Must(pool.New(ctx, pool.Config{Workers: workers}, nothing))
			defer p.Close()
			run(b, func() error { return p.Do(ctx, 0) })
		})
		b.Run(fmt.Sprintf("callers=%d/by=pond", callers), func(b *testing.B) {
			p := pond.NewPool(workers)
			defer p.StopAndWait()
			run(b, func() error { return p.SubmitErr(func() error { return nil }).Wait() })
		})
	}
}

// A contender handles n items in one run.
type contender struct {
	by  string
	run func(n int)
}

// inRuns times an item of short runs and of long ones, with their setting up and shutting down.
func inRuns(b *testing.B, contenders ...contender) {
	for _, size := range []struct {
		name  string
		items int
	}{{"2000", 2000}, {"1M", 1_000_000}} {
		for _, c := range contenders {
			b.Run("items="+size.name+"/by="+c.by, func(b *testing.B) {
				for b.Loop() {
					c.run(size.items)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*size.items), "ns/op")
			})
		}
	}
}

// BenchmarkMap is an item that does nothing, with the results in order.
func BenchmarkMap(b *testing.B) {
	inRuns(b, contender{"sluice", func(n int) {
		same := func(_ context.Context, i int) (int, error) { return i, nil }
		for _, err := range pool.Map(context.Background(), pool.Config{Workers: workers}, upTo(n), same) {
			kit.Check(err)
		}
	}}, contender{"rill", func(n int) {
		same := func(i int) (int, error) { return i, nil }
		for _, err := range rill.ToSeq2(rill.OrderedMap(rill.FromSeq(upTo(n), nil), workers, same)) {
			kit.Check(err)
		}
	}}, contender{"conc", func(n int) {
		s := stream.New().WithMaxGoroutines(workers)
		for range n {
			s.Go(func() stream.Callback { return func() {} })
		}
		s.Wait()
	}})
}

// BenchmarkEach is an item that does nothing.
func BenchmarkEach(b *testing.B) {
	inRuns(b, contender{"sluice", func(n int) {
		kit.Check(pool.Each(context.Background(), pool.Config{Workers: workers}, upTo(n), nothing))
	}}, contender{"rill", func(n int) {
		kit.Check(rill.ForEach(rill.FromSeq(upTo(n), nil), workers, func(int) error { return nil }))
	}}, contender{"pond", func(n int) {
		p := pond.NewPool(workers)
		for i := range upTo(n) {
			kit.Check(p.Go(func() { _ = nothing(context.Background(), i) }))
		}
		p.StopAndWait()
	}})
}

// BenchmarkBatched is an item in a batch of 100 that does nothing, under a rate that never binds.
func BenchmarkBatched(b *testing.B) {
	const size, linger, perSecond = 100, 10 * time.Millisecond, 1_000_000
	ctx := context.Background()
	b.Run("by=sluice", func(b *testing.B) {
		config := pool.Config{Workers: workers, Rate: sluice.PerSecond(perSecond), Burst: perSecond}
		p := kit.Must(pool.NewBatched(ctx, config, pool.Batch{Size: size, Linger: linger}, func(context.Context, []int) error { return nil }))
		for i := range b.N {
			kit.Check(p.Submit(ctx, i))
		}
		kit.Check(p.Drain(ctx))
	})
	b.Run("by=rill", func(b *testing.B) {
		limiter := rate.NewLimiter(perSecond, perSecond)
		batches := rill.Batch(rill.FromSeq(upTo(b.N), nil), size, linger)
		kit.Check(rill.ForEach(batches, workers, func([]int) error { return limiter.Wait(ctx) }))
	})
}
