package main

import "testing"

// Benchmark offers every workload to go test, as table/row/contender.
func Benchmark(b *testing.B) {
	for _, t := range tables() {
		b.Run(t.name, func(b *testing.B) {
			if t.setup != nil {
				stop, err := t.setup()
				if err != nil {
					b.Skip(err)
				}
				defer stop()
			}
			for _, r := range t.rows {
				for _, e := range r.entries {
					if w, ok := e.probe.(workload); ok {
						b.Run(r.label+"/"+e.name, w.benchmark)
					}
				}
			}
		})
	}
}

func (w workload) benchmark(b *testing.B) {
	run, stop := w()
	if stop != nil {
		defer stop()
	}
	b.ReportAllocs()
	b.ResetTimer()
	run(b.N)
	b.StopTimer()
}
