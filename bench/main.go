// Command bench measures Sluice beside its peers and writes docs/performance.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"
)

type options struct {
	run, only, update *regexp.Regexp
	rounds            int
	sample            time.Duration
	docs, prof        string
}

func main() {
	o := options{run: new(regexp.Regexp), only: new(regexp.Regexp), update: new(regexp.Regexp)}
	all := regexp.MustCompile("")
	flag.TextVar(o.run, "run", all, "measure only the rows whose \"table/row\" matches this `regexp`, and write no docs")
	flag.TextVar(o.only, "only", all, "measure only the contenders whose name matches this `regexp`, and write no docs")
	flag.TextVar(o.update, "update", all, "measure only the tables whose name matches this `regexp`, and keep the page's other figures")
	flag.IntVar(&o.rounds, "rounds", 5, "samples of each figure")
	flag.DurationVar(&o.sample, "d", 100*time.Millisecond, "length of a sample")
	flag.StringVar(&o.docs, "docs", "../docs", "`folder` to write the page, its figures and its charts into")
	flag.StringVar(&o.prof, "cpuprofile", "", "write a CPU profile to this `file`, and no docs")
	flag.Parse()
	if err := run(o, tables()); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o options, all []table) error {
	switch {
	case o.rounds < 1 || o.sample <= 0:
		return errors.New("-rounds and -d must be above 0")
	case o.run.String() == "" && o.only.String() == "" && o.prof == "":
		return o.updatePage(all)
	case o.update.String() != "":
		return errors.New("-update measures whole tables: leave out -run, -only and -cpuprofile")
	}
	chosen := choose(all, o.run, o.only)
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
	for _, t := range chosen {
		o.measure(t)
	}
	return nil
}

// measure measures a table and prints it.
func (o options) measure(t table) result {
	start := time.Now()
	r := t.measure(o.rounds, o.sample)
	fmt.Printf("## %s (%s, %.1f s)\n\n%s\n\n%s\n", t.title, t.name, time.Since(start).Seconds(), r.judgment(), r.markdown())
	return r
}

// updatePage measures the tables that match -update, and takes the others from the
// record. It writes after each table, so a run that is cut short keeps its work.
func (o options) updatePage(all []table) error {
	path, conditions := filepath.Join(o.docs, figuresFile), o.conditions()
	var rec record
	if o.update.String() != "" {
		var err error
		if rec, err = loadRecord(path); err != nil {
			return err
		}
		if rec.conditions != "" && rec.conditions != conditions {
			return fmt.Errorf("the page's figures are from %q, and this run is on %q: measure everything", rec.conditions, conditions)
		}
	}
	results := make([]result, len(all))
	for i, t := range all {
		results[i] = rec.result(t)
	}
	write := func() error {
		return errors.Join(writePage(o.docs, conditions, results), saveRecord(path, conditions, results))
	}
	for i, t := range all {
		if o.update.MatchString(t.name) {
			results[i] = o.measure(t)
			if err := write(); err != nil {
				return err
			}
		}
	}
	return write()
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
