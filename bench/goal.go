package main

import (
	"fmt"
	"slices"
	"strings"
)

// A goal is a test of each row, or of the rows' geometric mean.
type goal struct {
	text  string
	holds func(outcome) bool
	mean  float64 // the least geometric mean, if holds is nil
}

// in returns the goal's text, with the unit if it ends in a figure.
func (g goal) in(u unit) string {
	if strings.TrimRight(g.text, "0123456789") == g.text {
		return g.text
	}
	return strings.TrimSpace(g.text + u.suffix)
}

// leadBy asks that each row be x times better than its best peer.
func leadBy(x float64) goal {
	return goal{
		text:  fmt.Sprintf("%g× the best peer", x),
		holds: func(o outcome) bool { return o.lead(rolePeer) >= x },
	}
}

// leadOver asks that each row be x times better than one named peer.
func leadOver(name string, x float64) goal {
	return goal{text: fmt.Sprintf("%g× %s", x, name), holds: func(o outcome) bool {
		return o.unit.lead(o.of(roleOurs), o.named(name)) >= x
	}}
}

// meanLeadBy asks that the geometric mean of the rows' leads be at least x.
func meanLeadBy(x float64) goal {
	return goal{text: fmt.Sprintf("%g× the best peer, as a geometric mean", x), mean: x}
}

// scalesWithin asks that each row be at most x times worse than its baseline.
func scalesWithin(x float64) goal {
	return goal{
		text:  fmt.Sprintf("at most %g× the baseline", x),
		holds: func(o outcome) bool { return o.lead(roleBaseline) >= 1/x },
	}
}

func between(lo, hi float64) goal {
	return bound(fmt.Sprintf("%g to %g", lo, hi), func(v float64) bool { return lo <= v && v <= hi })
}

func atMost(hi float64) goal {
	return bound(fmt.Sprintf("at most %g", hi), func(v float64) bool { return v <= hi })
}

func atLeast(lo float64) goal {
	return bound(fmt.Sprintf("at least %g", lo), func(v float64) bool { return v >= lo })
}

// bound asks that each of our figures pass a test.
func bound(text string, ok func(float64) bool) goal {
	return goal{text: text, holds: func(o outcome) bool {
		figures := o.of(roleOurs)
		return len(figures) > 0 && !slices.ContainsFunc(figures, func(v float64) bool { return !ok(v) })
	}}
}

func (t table) hasRowGoals() bool {
	return slices.ContainsFunc(t.rows, func(r row) bool { return r.goal.text != "" })
}

// goalOf returns the goal that a row answers to.
func (r result) goalOf(o outcome) goal {
	if o.goal.text != "" {
		return o.goal
	}
	return r.goal
}

// verdict says whether a result meets its goals.
func (r result) verdict() string {
	if r.err != nil {
		return "**not measured**"
	}
	var judged, missed int
	var pooled []outcome
	for _, o := range r.outcomes {
		switch g := r.goalOf(o); {
		case g.holds != nil:
			judged++
			if !g.holds(o) {
				missed++
			}
		case g.mean > 0:
			pooled = append(pooled, o)
		}
	}
	switch mean := meanLead(pooled); {
	case missed > 0:
		return fmt.Sprintf("**missed** in %d of %d rows", missed, judged)
	case len(pooled) > 0:
		return metOrMissed(mean >= r.goal.mean) + ", at " + times(mean)
	case judged > 0:
		return metOrMissed(true)
	default:
		return absent
	}
}

func metOrMissed(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
