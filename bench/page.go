package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"time"
)

const intro = "# Performance\n\n" +
	"`go run .` in [bench/](../bench) writes this page and its charts. Change the benchmarks, not the page.\n"

const method = `
## Method

Sluice and its peers run in one process. A round samples every cell of a table once, and starts each row with a
different contender from the round before. A figure is the median of its rounds. A sample of a cost lasts about %v,
after a warm-up; a sample of a rate lasts as long as it needs.

"Against the best peer" is how many times better Sluice is, so under 1 a peer is ahead, and the row says "behind". Where a row
has several parts of Sluice, the worst counts. Shares of a rate within 1%% of it tie.
"Against the baseline" is the cost on a large load over the cost on a small one. Ratios
carry over to other machines better than times do.

- Machine: %s, %d cores, %s/%s
- Go: %s
- Modules: %s
`

// writePage writes performance.md and its charts into dir.
func writePage(dir string, results []result, d time.Duration) error {
	if err := os.MkdirAll(filepath.Join(dir, "charts"), 0o755); err != nil {
		return err
	}
	var page strings.Builder
	page.WriteString(intro + "\n" + summary(results))
	fmt.Fprintf(&page, method, d, processor(), runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version(), modules())
	for _, r := range results {
		fmt.Fprintf(&page, "\n<a id=%q></a>\n\n## %s\n\n%s\n\n%s", r.name, r.title, r.about, r.markdown())
		if r.chart && r.err == nil {
			file := "charts/" + r.name + ".svg"
			fmt.Fprintf(&page, "\n![%s](%s)\n", r.title, file)
			if err := os.WriteFile(filepath.Join(dir, file), []byte(r.svg()), 0o644); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(dir, "performance.md"), []byte(page.String()), 0o644)
}

func summary(results []result) string {
	tables, goals, verdicts, losses := column{"Table"}, column{"Goal"}, column{"Result"}, column{"Rows where a peer is ahead"}
	for _, r := range results {
		goal := cmp.Or(r.goal.in(r.unit), absent)
		if r.hasRowGoals() {
			goal = "by row"
		}
		tables = append(tables, fmt.Sprintf("[%s](#%s)", r.title, r.name))
		goals = append(goals, goal)
		verdicts = append(verdicts, r.verdict())
		losses = append(losses, r.losses())
	}
	return grid([]column{tables, goals, verdicts, losses})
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
