package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

const figuresFile = "performance.csv"

const intro = "# Performance\n\n" +
	"`go run .` in [bench/](../bench) writes this page and its charts. Change the benchmarks, not the page. A table with no link\n" +
	"missed no goal and lost no row. [" + figuresFile + "](" + figuresFile + ") has its figures, and all the others.\n"

const method = `
## Method

Sluice and its peers run in one process. A round samples every cell of a table once, and starts each row with a
different contender from the round before. A figure is the median of its rounds; a slow or an exact table has fewer of them.
A sample of a cost follows a warm-up, and a sample of a rate lasts as long as it needs.

"Against the best peer" is how many times better Sluice is, so under 1 a peer is ahead, and the row says "behind". Where a row
has several parts of Sluice, the worst counts. Shares of a rate within 1%% of it tie.
"Against the baseline" is the cost on a large load over the cost on a small one. Ratios
carry over to other machines better than times do. On shared virtual cores, as here, they still move by a fifth from run to run, and by
more where two cores contend or the data outgrows the cache.

- Measured on: %s
- Modules: %s
`

// conditions says what figures must have in common to share a page.
func (o options) conditions() string {
	return fmt.Sprintf("%s, %d cores, %s/%s, %s; %d rounds, samples of %v",
		processor(), runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version(), o.rounds, o.sample)
}

// writePage writes performance.md and its charts into dir.
func writePage(dir, conditions string, results []result) error {
	if err := os.MkdirAll(filepath.Join(dir, "charts"), 0o755); err != nil {
		return err
	}
	var page strings.Builder
	page.WriteString(intro + "\n" + summary(results))
	for _, r := range results {
		if r.draw != nil {
			if err := os.WriteFile(filepath.Join(dir, "charts", r.name+".svg"), []byte(r.draw()), 0o644); err != nil {
				return err
			}
		}
		if !r.hasSection() {
			continue
		}
		fmt.Fprintf(&page, "\n## <a id=%q></a>%s\n\n%s\n\n%s", r.name, r.title, strings.TrimSpace(r.about+" "+r.judgment()), r.markdown())
		if r.chart && r.err == nil {
			file := "charts/" + r.name + ".svg"
			fmt.Fprintf(&page, "\n![%s](%s)\n", r.title, file)
			if err := os.WriteFile(filepath.Join(dir, file), []byte(r.svg()), 0o644); err != nil {
				return err
			}
		}
	}
	fmt.Fprintf(&page, method, conditions, modules())
	return os.WriteFile(filepath.Join(dir, "performance.md"), []byte(page.String()), 0o644)
}

// hasSection reports whether the page shows r in full. Bad news is never cut short.
func (r result) hasSection() bool {
	return !r.brief || r.err != nil || strings.Contains(r.verdict(), metOrMissed(false)) || slices.ContainsFunc(r.outcomes, outcome.lost)
}

// judgment returns the goal and the verdict, as sentences.
func (r result) judgment() string {
	var text string
	if r.goal.text != "" && !r.hasRowGoals() {
		text = "Goal: " + r.goal.in(r.unit) + ". "
	}
	if v := r.verdict(); v != absent {
		text += "Result: " + v + "."
	}
	return strings.TrimSpace(text)
}

func summary(results []result) string {
	tables, spans := column{"Table"}, column{"Sluice"}
	goals, verdicts, losses := column{"Goal"}, column{"Result"}, column{"Rows where a peer is ahead"}
	for _, r := range results {
		title, goal := r.title, cmp.Or(r.goal.in(r.unit), absent)
		if r.hasSection() {
			title = fmt.Sprintf("[%s](#%s)", r.title, r.name)
		}
		if r.hasRowGoals() {
			goal = "by row"
		}
		tables, spans = append(tables, title), append(spans, r.span())
		goals, verdicts, losses = append(goals, goal), append(verdicts, r.verdict()), append(losses, r.losses())
	}
	return grid([]column{tables, spans, goals, verdicts, losses})
}

// span gives the least and the greatest of our figures in the table's own unit.
func (r result) span() string {
	var figures []float64
	for _, o := range r.outcomes {
		if o.unit == r.unit {
			figures = append(figures, o.of(roleOurs)...)
		}
	}
	if len(figures) == 0 {
		return absent
	}
	return strings.Join(slices.Compact([]string{r.unit.format(slices.Min(figures)), r.unit.format(slices.Max(figures))}), " to ")
}

// losses counts the rows that we lose, of those that have a peer.
func (r result) losses() string {
	var lost, contested int
	for _, o := range r.outcomes {
		if len(o.of(rolePeer)) > 0 {
			contested++
		}
		if o.lost() {
			lost++
		}
	}
	if contested == 0 {
		return absent
	}
	return fmt.Sprintf("%d of %d", lost, contested)
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if m := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(info); m != nil {
		return string(m[1])
	}
	return "unknown processor"
}

// modules lists what the benchmarks were built with, apart from Sluice.
func modules() string {
	var list []string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range info.Deps {
			if m.Replace == nil {
				list = append(list, strings.TrimPrefix(m.Path, "github.com/")+" "+m.Version)
			}
		}
	}
	return strings.Join(list, ", ")
}
