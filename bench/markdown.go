package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const absent = "–"

// markdown returns a result's figures, and marks the rows that miss their goal.
func (r result) markdown() string {
	if r.err != nil {
		return fmt.Sprintf("Not measured: %v.\n", r.err)
	}
	columns := []column{r.column("Load", func(o outcome) string { return o.label })}
	for _, name := range r.contenders() {
		columns = append(columns, r.column(name, func(o outcome) string { return o.figure(name) }))
	}
	columns = append(columns,
		r.column("Against the best peer", func(o outcome) string {
			if o.lost() {
				return "**" + times(o.lead(rolePeer)) + ", behind**"
			}
			return times(o.lead(rolePeer))
		}),
		r.column("Against the baseline", func(o outcome) string { return times(1 / o.lead(roleBaseline)) }),
		r.column("Goal", func(o outcome) string {
			if !r.hasRowGoals() {
				return absent
			}
			return cmp.Or(r.goalOf(o).in(o.unit), absent)
		}),
		r.column("Result", func(o outcome) string {
			if g := r.goalOf(o); g.holds != nil && !g.holds(o) {
				return metOrMissed(false)
			}
			return absent
		}),
	)
	return grid(columns)
}

// contenders returns the names of a table's entries, each once, ours first.
func (t table) contenders() []string {
	var entries []entry
	for _, r := range t.rows {
		entries = append(entries, r.entries...)
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.role, b.role) })
	var names []string
	for _, e := range entries {
		if !slices.Contains(names, e.name) {
			names = append(names, e.name)
		}
	}
	return names
}

func (o outcome) figure(name string) string {
	if figures := o.named(name); len(figures) > 0 {
		return o.unit.format(figures[0])
	}
	return absent
}

// A column is a heading and the cells below it.
type column []string

func (r result) column(heading string, cell func(outcome) string) column {
	c := column{heading}
	for _, o := range r.outcomes {
		c = append(c, cell(o))
	}
	return c
}

func (c column) empty() bool {
	return !slices.ContainsFunc(c[1:], func(cell string) bool { return cell != absent })
}

// grid lays out a Markdown table that also lines up on a terminal. It leaves
// out empty columns.
func grid(columns []column) string {
	lines := make([]string, len(columns[0])+1)
	for i, c := range slices.DeleteFunc(columns, column.empty) {
		width := 3
		for _, cell := range c {
			width = max(width, len([]rune(cell)))
		}
		layout, rule := "| %*s ", strings.Repeat("-", width-1)+":"
		if i == 0 {
			layout, rule = "| %-*s ", strings.Repeat("-", width)
		}
		for j, cell := range slices.Insert(c, 1, rule) {
			lines[j] += fmt.Sprintf(layout, width, cell)
		}
	}
	return strings.Join(lines, "|\n") + "|\n"
}

func (u unit) format(v float64) string {
	decimals := 0
	switch {
	case math.IsNaN(v):
		return absent
	case u.better == nearest100:
		decimals = 1
	case v == math.Trunc(v):
	case v < 2:
		v, decimals = math.Round(1000*v)/1000, -1
	case v < 100:
		decimals = 1
	}
	if decimals == 0 {
		return strings.TrimSpace(commas(int(math.Round(v))) + u.suffix)
	}
	return strings.TrimSpace(strconv.FormatFloat(v, 'f', decimals, 64) + u.suffix)
}

// times prints a ratio. There is none to a missing figure, or to zero.
func times(x float64) string {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return absent
	}
	if x < 0.1 {
		return fmt.Sprintf("%.2g×", x)
	}
	return fmt.Sprintf("%.2f×", x)
}

// commas prints 1000000 as 1,000,000.
func commas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}
