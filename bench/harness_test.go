package main

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scripted returns a probe that yields the samples in turn.
func scripted(samples ...float64) gauge {
	next := -1
	return func(time.Duration) float64 {
		next++
		return samples[next%len(samples)]
	}
}

// contest returns a row in which we have the first figure, and peers the rest.
func contest(us float64, them ...float64) row {
	r := row{label: "load", entries: []entry{ours("us", scripted(us))}}
	for i, v := range them {
		r.entries = append(r.entries, peer(string(rune('a'+i)), scripted(v)))
	}
	return r
}

func TestRoundsInterleaveAndTakeMedians(t *testing.T) {
	var order string
	logged := func(name string, samples ...float64) entry {
		next := scripted(samples...)
		return ours(name, gauge(func(d time.Duration) float64 {
			order += name
			return next(d)
		}))
	}
	tb := table{rounds: 3, rows: []row{
		{entries: []entry{logged("a", 9, 1, 2), logged("b", 5, 700, 6)}},
		{entries: []entry{logged("c", 3)}},
	}}
	r := tb.measure(10, 0)
	assert.Equal(t, "abcbacabc", order)
	assert.Equal(t, []float64{2, 6}, r.outcomes[0].figures)
	assert.InDelta(t, 2.5, median([]float64{4, 1, 3, 2}), 0)
}

func TestLeadIsOurWorstOverTheirBest(t *testing.T) {
	for _, c := range []struct {
		better   direction
		us, them []float64
		want     float64
	}{
		{lower, []float64{10, 20}, []float64{90, 60}, 3},
		{higher, []float64{10, 20}, []float64{40, 5}, 0.25},
		{nearest100, []float64{100}, []float64{50, 400}, 2},
		{nearest100, []float64{125}, []float64{100}, 0.8},
		{nearest100, []float64{99.2}, []float64{100}, 1},
		{nearest100, []float64{98}, []float64{100.5}, 0.98},
		{lower, []float64{0}, []float64{0}, 1},
		{lower, []float64{2}, []float64{0}, 0},
	} {
		assert.InDelta(t, c.want, unit{better: c.better}.lead(c.us, c.them), 1e-9, "%+v", c)
	}
}

func TestVerdictsFollowTheFigures(t *testing.T) {
	growth := func(large, small float64) row {
		return row{entries: []entry{ours("large", scripted(large)), baseline("small", scripted(small))}}
	}
	own := contest(5)
	own.goal = atMost(4)
	unbeatable := contest(10, 20)
	unbeatable.entries = append(unbeatable.entries, reference("bare", scripted(1)))
	for i, c := range []struct {
		goal goal
		rows []row
		want string
	}{
		{leadBy(2), []row{contest(10, 20, 90)}, "met"},
		{leadBy(2), []row{unbeatable}, "met"},
		{leadBy(2), []row{contest(10, 19, 90), contest(1, 9)}, "**missed** in 1 of 2 rows"},
		{leadBy(2), []row{contest(10)}, "**missed** in 1 of 1 rows"},
		{leadOver("b", 5), []row{contest(10, 1, 60), contest(10, 90, 40)}, "**missed** in 1 of 2 rows"},
		{meanLeadBy(2), []row{contest(1, 18), contest(2, 1)}, "met, at 3.00×"},
		{meanLeadBy(2), []row{contest(1, 9), contest(4, 1)}, "**missed**, at 1.50×"},
		{scalesWithin(1.5), []row{growth(14, 10), growth(5, 10), growth(16, 10)}, "**missed** in 1 of 3 rows"},
		{between(99, 101), []row{contest(99, 5), contest(101.1), contest(98.9)}, "**missed** in 2 of 3 rows"},
		{atLeast(5), []row{contest(5), own}, "**missed** in 1 of 2 rows"},
		{goal{}, []row{contest(1, 2)}, absent},
	} {
		assert.Equal(t, c.want, table{goal: c.goal, rows: c.rows}.measure(1, 0).verdict(), "case %d", i)
	}
}

func TestMarkdownShowsLosses(t *testing.T) {
	tb := table{unit: nanoseconds(), goal: leadBy(2), rows: []row{contest(12.34, 1234.4), contest(40, 20, 30)}}
	assert.Equal(t, "Goal: 2× the best peer. Result: **missed** in 1 of 2 rows.", tb.measure(1, 0).judgment())
	assert.Equal(t, `| Load |      us |        a |     b | Against the best peer |     Result |
| ---- | ------: | -------: | ----: | --------------------: | ---------: |
| load | 12.3 ns | 1,234 ns |     – |               100.03× |          – |
| load |   40 ns |    20 ns | 30 ns |     **0.50×, behind** | **missed** |
`, tb.measure(1, 0).markdown())
}

func TestFiguresKeepTheDigitsThatMatter(t *testing.T) {
	for want, got := range map[string]string{
		"1,002,030 ns":  nanoseconds().format(1_002_029.6),
		"1.019×":        unit{"×", lower}.format(1.0194),
		"0.01":          count().format(0.01),
		"100.0%":        percentOf().format(100),
		"0.0028×":       times(0.00281),
		"99 to 101%":    between(99, 101).in(percentOf()),
		"at most 0":     atMost(0).in(count()),
		"2× the others": leadOver("the others", 2).in(nanoseconds()),
	} {
		assert.Equal(t, want, got)
	}
}

func TestPageHasSummaryTablesAndCharts(t *testing.T) {
	drawn := table{name: "drawn", title: "A < B & C", unit: nanoseconds(), chart: true, rows: []row{contest(40, 10)}}
	broken := table{name: "broken", title: "Broken", setup: func() (func(), error) { return nil, errors.New("no server") }}
	dir := t.TempDir()
	require.NoError(t, writePage(dir, "", []result{drawn.measure(1, 0), broken.measure(1, 0)}))

	page, err := os.ReadFile(filepath.Join(dir, "performance.md"))
	require.NoError(t, err)
	assert.Regexp(t, `\(#drawn\).* 1 of 1 \|`, string(page))
	assert.Regexp(t, `\(#broken\).*not measured`, string(page))
	assert.Contains(t, string(page), "Not measured: no server.")
	assert.Contains(t, string(page), "(charts/drawn.svg)")

	file, err := os.ReadFile(filepath.Join(dir, "charts", "drawn.svg"))
	require.NoError(t, err)
	type bar struct {
		Width int `xml:"width,attr"`
	}
	var chart struct {
		Title string `xml:"title"`
		Bars  []bar  `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal(file, &chart))
	assert.Equal(t, drawn.title, chart.Title)
	assert.Equal(t, []bar{{barLongest}, {barLongest / 4}}, chart.Bars)
}

func TestBriefTableIsShownInFullOnlyWithBadNews(t *testing.T) {
	for name, c := range map[string]struct {
		row  row
		full bool
	}{"met": {contest(1, 2), false}, "missed": {contest(9, 10), true}, "lost": {contest(2, 1), true}} {
		r := table{brief: true, goal: atMost(5), rows: []row{c.row}}.measure(1, 0)
		assert.Equal(t, c.full, r.hasSection(), name)
	}
}

func TestUpdateMeasuresSomeTablesAndKeepsTheRest(t *testing.T) {
	everything := regexp.MustCompile("")
	o := options{run: everything, only: everything, update: everything, rounds: 1, sample: 1, docs: t.TempDir()}
	withFigure := func(name string, v float64) table {
		return table{name: name, title: name, unit: nanoseconds(), rows: []row{contest(v)}}
	}
	require.NoError(t, run(o, []table{withFigure("kept", 11.5), withFigure("again", 22)}))

	o.update = regexp.MustCompile("again")
	later := []table{withFigure("kept", 33), withFigure("again", 44), withFigure("new", 55)}
	require.NoError(t, run(o, later))
	page, err := os.ReadFile(filepath.Join(o.docs, "performance.md"))
	require.NoError(t, err)
	assert.Regexp(t, `\(#kept\) +\| 11.5 ns .*\n.*\(#again\) +\| +44 ns .*\n.*\(#new\).*not measured`, string(page))

	o.rounds++
	assert.ErrorContains(t, run(o, later), "measure everything")
}

func TestAScatterChartPlacesEachContenderAtItsMeans(t *testing.T) {
	tb := table{scatter: true, rows: []row{contest(100, 90), contest(0, 15), contest(100, 80), contest(0, 5)}}
	type dot struct {
		X int `xml:"cx,attr"`
		Y int `xml:"cy,attr"`
	}
	var chart struct {
		Dots []dot `xml:"circle"`
	}
	require.NoError(t, xml.Unmarshal([]byte(tb.measure(1, 0).svg()), &chart))
	assert.Equal(t, []dot{{plotLeft, plotTop}, {plotRight, plotTop + (plotBottom-plotTop)*3/4}}, chart.Dots)
}

func TestChooseKeepsMatchingRowsAndContenders(t *testing.T) {
	other := contest(1, 2)
	other.label = "other"
	all := []table{{name: "one", rows: []row{contest(1)}}, {name: "two", goal: leadOver("a", 2), rows: []row{other, contest(1, 2, 3)}}}
	chosen := choose(all, regexp.MustCompile("two/lo"), regexp.MustCompile("us|b"))
	require.Len(t, chosen, 1)
	require.Len(t, chosen[0].rows, 1)
	assert.Equal(t, []string{"us", "b"}, chosen[0].contenders())
	assert.Equal(t, absent, chosen[0].measure(1, 0).verdict())
}

func TestWorkloadTimesOperationsAndNotSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stops := 0
		var w workload = func() (func(int), func()) {
			time.Sleep(time.Hour)
			return func(n int) { time.Sleep(time.Duration(n) * 250) }, func() { stops++ }
		}
		assert.InDelta(t, 250, w.measure(time.Second), 0)
		assert.Equal(t, 1, stops)
	})
}

func TestAllocsCountsEachOperation(t *testing.T) {
	var kept atomic.Pointer[string]
	var w workload = func() (func(int), func()) {
		return func(n int) {
			for range 3 * n {
				kept.Store(new(string))
			}
		}, nil
	}
	assert.InDelta(t, 3, allocs(w).measure(20*time.Millisecond), 0.5)
}

func TestSplitRunsOnceARound(t *testing.T) {
	var runs float64
	g := split(2, func(time.Duration) []float64 {
		runs++
		return []float64{runs, -runs}
	})
	assert.Equal(t, []float64{1, -1, -2, 2, 3}, []float64{g[0](0), g[1](0), g[1](0), g[0](0), g[0](0)})
}

func TestAnExactTableRunsOnceOnTheFakeClock(t *testing.T) {
	runs := 0
	rows := make([]row, 1)
	addRun(rows, ours, "us", exactly(func() []float64 {
		runs++
		start := time.Now()
		time.Sleep(time.Hour)
		return []float64{time.Since(start).Seconds()}
	}))
	r := table{exact: true, rows: rows}.measure(5, 0)
	assert.Equal(t, []float64{3600}, r.outcomes[0].figures)
	assert.Equal(t, 1, runs)
}

func TestParallelDoesEveryOperation(t *testing.T) {
	for _, n := range []int{0, 1, 7, 8, 1001} {
		var done atomic.Int64
		parallel(8, n, func(_, n int) { done.Add(int64(n)) })
		assert.EqualValues(t, n, done.Load())
	}
}

func TestTablesAreWellFormed(t *testing.T) {
	names := map[string]bool{}
	for _, tb := range tables() {
		assert.Regexp(t, `^[a-z0-9-]+$`, tb.name)
		assert.False(t, names[tb.name], "two tables are named %s", tb.name)
		names[tb.name] = true
		labels := map[string]bool{}
		for _, r := range tb.rows {
			assert.False(t, labels[r.label], "%s has two rows named %s", tb.name, r.label)
			labels[r.label] = true
			assert.Len(t, table{rows: []row{r}}.contenders(), len(r.entries), "%s/%s repeats a name", tb.name, r.label)
			assert.NotContains(t, r.label, "|", "%s/%s would break its table", tb.name, r.label)
		}
	}
}
