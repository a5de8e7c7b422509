package main

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"time"
)

// A result is a table with its figures.
type result struct {
	table
	outcomes []outcome
	err      error // why there are none
}

// An outcome is a row with the median of each entry.
type outcome struct {
	row
	figures []float64
}

// measure samples every entry once a round. Each round starts a row at its
// next entry, so that drift and order favor nobody.
func (t table) measure(rounds int, d time.Duration) result {
	if t.setup != nil {
		stop, err := t.setup()
		if err != nil {
			return result{table: t, err: err}
		}
		defer stop()
	}
	rounds = min(rounds, cmp.Or(t.rounds, rounds))
	if t.exact {
		rounds = 1
	}
	samples := make(map[[2]int][]float64)
	for round := range rounds {
		for i, r := range t.rows {
			for turn := range r.entries {
				j := (round + turn) % len(r.entries)
				runtime.GC()
				samples[[2]int{i, j}] = append(samples[[2]int{i, j}], r.entries[j].probe.measure(d))
			}
		}
	}
	return t.withFigures(func(i, j int) float64 { return median(samples[[2]int{i, j}]) })
}

// withFigures returns t with a figure for each entry of each row.
func (t table) withFigures(figure func(row, entry int) float64) result {
	res := result{table: t}
	for i, r := range t.rows {
		r.unit = cmp.Or(r.unit, t.unit)
		o := outcome{row: r}
		for j := range r.entries {
			o.figures = append(o.figures, figure(i, j))
		}
		res.outcomes = append(res.outcomes, o)
	}
	return res
}

// of returns the figures of the entries in a role.
func (o outcome) of(r role) []float64 { return o.where(func(e entry) bool { return e.role == r }) }

// named returns the figure of the entry of that name, if the row has one.
func (o outcome) named(name string) []float64 {
	return o.where(func(e entry) bool { return e.name == name })
}

func (o outcome) where(match func(entry) bool) []float64 {
	var figures []float64
	for i, e := range o.entries {
		if match(e) {
			figures = append(figures, o.figures[i])
		}
	}
	return figures
}

// lead returns how many times better we are than those in another role.
func (o outcome) lead(over role) float64 { return o.unit.lead(o.of(roleOurs), o.of(over)) }

// lead returns how many times better the worst of us is than the best of them,
// or NaN if either is missing.
func (u unit) lead(us, them []float64) float64 {
	if len(us) == 0 || len(them) == 0 {
		return math.NaN()
	}
	byMerit := func(a, b float64) int { return cmp.Compare(u.merit(a), u.merit(b)) }
	worst, best := slices.MinFunc(us, byMerit), slices.MaxFunc(them, byMerit)
	if worst == best { // also two zeros
		return 1
	}
	return u.merit(worst) / u.merit(best)
}

// lost reports whether a peer is ahead by enough to show in the printed ratio.
func (o outcome) lost() bool { return o.lead(rolePeer) < 0.995 }

// merit maps a figure to a scale on which more is better.
func (u unit) merit(v float64) float64 {
	switch u.better {
	case higher:
		return v
	case nearest100:
		if math.Abs(v-100) <= 1 { // as near as a sample can tell
			return 1
		}
		return min(v/100, 100/v)
	default:
		return 1 / v
	}
}

// meanLead returns the geometric mean of the leads over the best peer.
func meanLead(outcomes []outcome) float64 {
	var sum float64
	for _, o := range outcomes {
		sum += math.Log(o.lead(rolePeer))
	}
	return math.Exp(sum / float64(len(outcomes)))
}

func median(samples []float64) float64 {
	s := slices.Sorted(slices.Values(samples))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}
