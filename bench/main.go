// Command bench measures Sluice beside its peers and writes docs/performance.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"
)

type options struct {
	run, only  *regexp.Regexp
	rounds     int
	sample     time.Duration
	docs, prof string
}

func main() {
	o := options{run: new(regexp.Regexp), only: new(regexp.Regexp)}
	all := regexp.MustCompile("")
	flag.TextVar(o.run, "run", all, "measure only the rows whose \"table/row\" matches this `regexp`, and write no docs")
	flag.TextVar(o.only, "only", all, "measure only the contenders whose name matches this `regexp`, and write no docs")
	flag.IntVar(&o.rounds, "rounds", 5, "samples of each figure")
	flag.DurationVar(&o.sample, "d", 100*time.Millisecond, "length of a sample")
	flag.StringVar(&o.docs, "docs", "../docs", "`folder` to write the page and its charts into")
	flag.StringVar(&o.prof, "cpuprofile", "", "write a CPU profile to this `file`, and no docs")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if o.rounds < 1 || o.sample <= 0 {
		return errors.New("-rounds and -d must be above 0")
	}
	chosen := choose(tables(), o.run, o.only)
	if len(chosen) == 0 {
		return errors.New("nothing matches -run and -only")
	}
	if o.prof != "" {
		f, err := os.Create(o.prof)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var results []result
	for _, t := range chosen {
		start := time.Now()
		r := t.measure(o.rounds, o.sample)
		fmt.Printf("## %s (%s, %.1f s)\n\n%s\n", t.title, t.name, time.Since(start).Seconds(), r.markdown())
		results = append(results, r)
	}
	if o.run.String() != "" || o.only.String() != "" || o.prof != "" {
		return nil
	}
	return writePage(o.docs, results, o.sample)
}

// choose cuts tables down, in place, to the rows and contenders that match.
func choose(tables []table, rows, contenders *regexp.Regexp) []table {
	for i := range tables {
		t := &tables[i]
		for j, r := range t.rows {
			t.rows[j].entries = slices.DeleteFunc(slices.Clone(r.entries), func(e entry) bool {
				return !rows.MatchString(t.name+"/"+r.label) || !contenders.MatchString(e.name)
			})
			if contenders.String() != "" { // a goal cannot be judged on part of the field
				t.goal, t.rows[j].goal = goal{}, goal{}
			}
		}
		t.rows = slices.DeleteFunc(t.rows, func(r row) bool { return len(r.entries) == 0 })
	}
	return slices.DeleteFunc(tables, func(t table) bool { return len(t.rows) == 0 })
}
