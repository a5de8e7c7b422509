package main

import (
	"context"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/panjf2000/ants/v2"
	concpool "github.com/sourcegraph/conc/pool"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/pool"
)

// A crew is one shape for unpaced pools. Its drain returns once every
// submitted item has been handled.
type crew func(workers int, handle func(int)) (submit func(int), drain func())

func crewTables() []table {
	t := table{
		name:  "pool",
		title: "Unpaced Pool, for each tiny item",
		about: "Elapsed time from making the pool to draining it, over the items. The handler does next to nothing. " +
			"pond runs through Go, which makes no future, with its default unbounded queue and with one of Pool's size; " +
			"ants through PoolWithFuncGeneric; errgroup with SetLimit. The bare channel has no errors, panics, " +
			"cancellation or statistics, and is not compared.",
		unit:  nanoseconds(),
		goal:  meanLeadBy(3),
		chart: true,
	}
	for _, workers := range []int{4, 64, 1000} {
		for _, submitters := range []int{1, 8} {
			cost := func(c crew) probe { return submissions(c, workers, submitters) }
			t.rows = append(t.rows, row{label: counted(workers, "worker") + ", " + counted(submitters, "submitter"), entries: []entry{
				ours("Pool", cost(sluiceCrew)),
				peer("pond", cost(pondCrew())),
				peer("pond, bounded", cost(pondCrew(pond.WithQueueSize(1024)))),
				peer("conc", cost(concCrew)),
				peer("ants", cost(antsCrew)),
				peer("errgroup", cost(errgroupCrew)),
				reference("bare channel", cost(channelCrew)),
			}})
		}
	}
	return []table{t, doTable(), workTable()}
}

func doTable() table {
	t := table{
		name:  "do",
		title: "Pool.Do, for each call",
		about: "Each caller hands a tiny item to a pool of 8 workers and waits for its error. pond runs through SubmitErr and Wait, which " +
			"take no context. The figure is the elapsed time over all calls. For a lone caller, most of it is two goroutine switches, on either side.",
		unit: nanoseconds(),
		goal: leadOver("pond", 2),
	}
	for _, callers := range []int{1, 64} {
		calls := func(open func() (do func() error, stop func())) workload {
			return func() (func(int), func()) {
				do, stop := open()
				return func(n int) {
					parallel(callers, n, func(_, n int) {
						for range n {
							check(do())
						}
					})
				}, stop
			}
		}
		for _, cancellable := range []bool{false, true} {
			label := counted(callers, "caller")
			if cancellable {
				label += " who can be cancelled"
			}
			t.rows = append(t.rows, row{label: label, entries: []entry{ours("Pool", calls(sluiceDo(cancellable))), peer("pond", calls(pondDo))}})
		}
	}
	return t
}

func sluiceDo(cancellable bool) func() (func() error, func()) {
	return func() (func() error, func()) {
		ctx, cancel := context.WithCancel(context.Background())
		if !cancellable {
			ctx = context.Background()
		}
		p := must(pool.New(context.Background(), pool.Config{Workers: 8}, handler(func() {})))
		return func() error { return p.Do(ctx, 0) }, func() {
			defer cancel()
			p.Close()
		}
	}
}

func pondDo() (func() error, func()) {
	p := pond.NewPool(8)
	return func() error { return p.SubmitErr(func() error { return nil }).Wait() }, p.StopAndWait
}

func submissions(open crew, workers, submitters int) workload {
	return handling(open, workers, submitters, func(int) {})
}

func handling(open crew, workers, submitters int, handle func(int)) workload {
	return func() (func(int), func()) {
		return func(n int) {
			submit, drain := open(workers, handle)
			parallel(submitters, n, func(_, n int) {
				for i := range n {
					submit(i)
				}
			})
			drain()
		}, nil
	}
}

func sluiceCrew(workers int, handle func(int)) (func(int), func()) {
	ctx, cancel := context.WithCancel(context.Background())
	p := must(pool.New(ctx, pool.Config{Workers: workers}, func(_ context.Context, i int) error {
		handle(i)
		return nil
	}))
	return func(i int) { check(p.Submit(ctx, i)) }, func() {
		defer cancel()
		check(p.Drain(ctx))
	}
}

func pondCrew(options ...pond.Option) crew {
	return func(workers int, handle func(int)) (func(int), func()) {
		p := pond.NewPool(workers, options...)
		return func(i int) { check(p.Go(func() { handle(i) })) }, p.StopAndWait
	}
}

func concCrew(workers int, handle func(int)) (func(int), func()) {
	p := concpool.New().WithMaxGoroutines(workers)
	return func(i int) { p.Go(func() { handle(i) }) }, p.Wait
}

func antsCrew(workers int, handle func(int)) (func(int), func()) {
	p := must(ants.NewPoolWithFuncGeneric(workers, handle))
	return func(i int) { check(p.Invoke(i)) }, func() { check(p.ReleaseTimeout(time.Minute)) }
}

func errgroupCrew(workers int, handle func(int)) (func(int), func()) {
	var g errgroup.Group
	g.SetLimit(workers)
	return func(i int) {
		g.Go(func() error {
			handle(i)
			return nil
		})
	}, func() { check(g.Wait()) }
}

func channelCrew(workers int, handle func(int)) (func(int), func()) {
	items := make(chan int, 1024)
	return func(i int) { items <- i }, background(func() { close(items) }, func() {
		together(workers, func(int) {
			for i := range items {
				handle(i)
			}
		})
	})
}
