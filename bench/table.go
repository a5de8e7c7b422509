package main

import "time"

// A table compares contenders, one to a column, on a few loads, one to a row.
// Building a table must be cheap: the work belongs in setup and in the probes.
type table struct {
	name  string // short and unique: what -run matches, and the chart's file name
	title string
	about string // what is measured and how each contender is used, in Markdown
	unit  unit
	goal  goal // optional
	rows  []row

	rounds int  // most rounds, for a slow table; 0: no cap
	exact  bool // its probes run on synctest's clock (see exactly), so one round is enough
	brief  bool // the page gives it one line, for as long as it misses no goal and loses no row
	chart  bool // also draw it; its rows must share one unit
	// scatter draws the chart as quota used against calls refused, from a pair of rows for each load.
	scatter bool
	// draw, if not nil, returns a chart for another page of the docs, in place of one of the rows.
	draw func() string

	// setup, if not nil, starts what all rows need, such as a server. If it
	// fails, the table is reported as not measured.
	setup func() (stop func(), err error)
}

// A row is one load, put on each contender in turn.
type row struct {
	label   string
	entries []entry
	unit    unit // in place of the table's, if set
	goal    goal // in place of the table's, if set
}

// An entry is one contender in one row. Entries of one name share a column.
type entry struct {
	name  string
	role  role
	probe probe
}

type role int

const (
	roleOurs role = iota
	rolePeer
	roleBaseline
	roleReference
)

// ours is a part of Sluice. Of several in a row, the worst is compared.
func ours(name string, p probe) entry { return entry{name, roleOurs, p} }

// peer is another library. Of several in a row, the best is compared.
func peer(name string, p probe) entry { return entry{name, rolePeer, p} }

// baseline is Sluice on a smaller load, for the goal scalesWithin.
func baseline(name string, p probe) entry { return entry{name, roleBaseline, p} }

// reference is shown for scale, and never compared: it does a smaller job.
func reference(name string, p probe) entry { return entry{name, roleReference, p} }

// A unit says how figures are printed and which of two is the better.
type unit struct {
	suffix string
	better direction
}

type direction int

const (
	lower direction = iota
	higher
	nearest100
)

func nanoseconds() unit { return unit{" ns", lower} }
func count() unit       { return unit{" ", lower} }
func percentOf() unit   { return unit{"%", nearest100} }

// A probe takes one sample, in about d if the load allows.
type probe interface {
	measure(d time.Duration) float64
}
