package quota

import "github.com/sluice/sluice"

// Calls is the unit that counts the calls themselves.
const Calls = "calls"

// Limits lists the limits on each unit, such as [Calls] or "tokens". It has a
// text form, which [Parse] describes, so it fits flag.TextVar, JSON and YAML.
type Limits map[string][]sluice.Limit

// Cost says how much of each unit one call uses. [Calls] is 1 unless stated.
type Cost map[string]int

// Coster is an item that knows its cost. A pool whose Limiter is a Quota charges
// that cost before it starts the item.
type Coster interface {
	// Cost returns the most that the item is expected to use.
	Cost() Cost
}
