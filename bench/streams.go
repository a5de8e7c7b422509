package main

import (
	"context"
	"fmt"

	"github.com/destel/rill"
	"github.com/sourcegraph/conc/stream"

	"github.com/sluice/sluice/pool"
)

// A mapper applies f to 0 to n-1 concurrently, and emits the results in order.
type mapper func(workers, n int, f func(int) int, emit func(int))

// A visitor calls f with 0 to n-1 concurrently.
type visitor func(workers, n int, f func(int))

// streamTables ask what Map and Each cost, on short inputs and on long ones.
func streamTables() []table {
	maps := table{
		name:  "map",
		title: "Map with ordered results, for each tiny item",
		about: "Elapsed time over the items, set-up and shutdown included, beside conc/stream and rill's OrderedMap. " +
			"The order of the results is checked.",
		unit: nanoseconds(),
		goal: leadBy(2),
	}
	each := table{
		name:  "each",
		title: "Each, for each tiny item",
		about: "As for Map, without results, beside rill's ForEach and a loop that submits to a pool.",
		unit:  nanoseconds(),
		goal:  leadBy(1),
		brief: true,
	}
	for _, size := range []int{100, 100_000} {
		for _, workers := range []int{4, 64} {
			label := counted(size, "item") + ", " + counted(workers, "worker")
			mapping := func(m mapper) probe { return inputsOf(size, func(n int) { m.checked(workers, n, func(int) {}) }) }
			maps.rows = append(maps.rows, row{label: label, entries: []entry{
				ours("Map", mapping(sluiceMap)), peer("conc/stream", mapping(concMap)), peer("rill", mapping(rillMap)),
			}})
			visiting := func(v visitor) probe { return inputsOf(size, func(n int) { v(workers, n, func(int) {}) }) }
			each.rows = append(each.rows, row{label: label, entries: []entry{
				ours("Each", visiting(sluiceEach)), peer("rill", visiting(rillEach)),
				peer("pond", visiting(pondCrew().each)), peer("conc", visiting(crew(concCrew).each)),
			}})
		}
	}
	return []table{maps, each}
}

// inputsOf is a workload whose operation is an item, of inputs of one size.
func inputsOf(size int, process func(n int)) workload {
	return func() (func(int), func()) {
		return func(n int) {
			for ; n > 0; n -= size {
				process(min(n, size))
			}
		}, nil
	}
}

// checked maps n items, and stops the run unless all come out, in order.
func (m mapper) checked(workers, n int, work func(int)) {
	inOrder := 0
	double := func(i int) int {
		work(i)
		return 2 * i
	}
	m(workers, n, double, func(v int) {
		if v == 2*inOrder {
			inOrder++
		}
	})
	if inOrder != n {
		check(fmt.Errorf("%d of %d results came in order", inOrder, n))
	}
}

func sluiceMap(workers, n int, f func(int) int, emit func(int)) {
	apply := func(_ context.Context, i int) (int, error) { return f(i), nil }
	for v, err := range pool.Map(context.Background(), pool.Config{Workers: workers}, upTo(n), apply) {
		emit(must(v, err))
	}
}

func concMap(workers, n int, f func(int) int, emit func(int)) {
	s := stream.New().WithMaxGoroutines(workers)
	for i := range n {
		s.Go(func() stream.Callback {
			v := f(i)
			return func() { emit(v) }
		})
	}
	s.Wait()
}

func rillMap(workers, n int, f func(int) int, emit func(int)) {
	apply := func(i int) (int, error) { return f(i), nil }
	for v, err := range rill.ToSeq2(rill.OrderedMap(rill.FromSeq(upTo(n), nil), workers, apply)) {
		emit(must(v, err))
	}
}

func sluiceEach(workers, n int, f func(int)) {
	check(pool.Each(context.Background(), pool.Config{Workers: workers}, upTo(n), func(_ context.Context, i int) error {
		f(i)
		return nil
	}))
}

func rillEach(workers, n int, f func(int)) {
	check(rill.ForEach(rill.FromSeq(upTo(n), nil), workers, func(i int) error {
		f(i)
		return nil
	}))
}

func (open crew) each(workers, n int, f func(int)) {
	submit, drain := open(workers, f)
	for i := range n {
		submit(i)
	}
	drain()
}
