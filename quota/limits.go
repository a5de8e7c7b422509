package quota

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
)

// Calls is the unit that counts the calls themselves.
const Calls = "calls"

// Limits lists the limits on each unit, such as [Calls] or "tokens". It has a
// text form, which [Parse] describes, so it fits flag.TextVar, JSON and YAML.
type Limits map[string][]sluice.Limit

// String returns the limits as [Parse] reads them: those on [Calls] first, and
// then the other units by name.
func (ls Limits) String() string {
	var texts []string
	add := func(unit, label string) {
		for _, l := range ls[unit] {
			text := strings.Replace(l.Rate.String(), "/", label+"/", 1)
			if l.Zone != "" {
				text += " " + l.Zone
			}
			if l.Algorithm != limit.ImpliedAlgorithm(l) {
				text += " " + l.Algorithm.String()
			}
			if l.Burst != 0 {
				text += fmt.Sprint(" burst ", l.Burst)
			}
			texts = append(texts, text)
		}
	}
	add(Calls, "")
	for _, unit := range slices.Sorted(maps.Keys(ls)) {
		if unit != Calls {
			add(unit, " "+unit)
		}
	}
	return strings.Join(texts, ", ")
}

// MarshalText returns the limits' String, which is empty if there are none. It
// fails if [Parse] would not read the same limits back, as for a unit with a
// capital letter.
func (ls Limits) MarshalText() ([]byte, error) {
	text := []byte(ls.String())
	var again Limits
	if err := again.UnmarshalText(text); err != nil {
		return nil, err
	}
	for unit, limits := range ls {
		if !slices.Equal(limits, again[unit]) {
			return nil, check.Invalid("Limits", fmt.Sprintf("the unit %q would be read back as another", unit))
		}
	}
	return text, nil
}

// UnmarshalText replaces the limits with those that [Parse] reads, or with none
// if there is no text.
func (ls *Limits) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*ls = nil
		return nil
	}
	parsed, err := Parse(string(text))
	if err == nil {
		*ls = parsed
	}
	return err
}

// Cost says how much of each unit one call uses. [Calls] is 1 unless stated.
type Cost map[string]int

// Coster is an item that knows its cost. A pool whose Limiter is a Quota charges
// that cost before it starts the item.
type Coster interface {
	// Cost returns the most that the item is expected to use.
	Cost() Cost
}
