// Package filter decides which rules apply to a request: it holds the conditions
// of a rule file, and an index of them.
//
// A client must gain nothing by writing its request oddly. So a condition that
// brings a limit on holds if any reading of the request meets it, and one that
// lifts a limit holds only if every reading does.
package filter

import (
	"io"
	"net/http"
	"net/netip"
	"reflect"
	"slices"

	"github.com/sluice/sluice/httplimit/internal/client"
	"github.com/sluice/sluice/httplimit/internal/route"
)

// Filter is all that a rule file says about which requests one rule applies to.
type Filter struct {
	When           Conditions
	Unless, Exempt []Conditions // any one of them lifts the rule

	pattern string
	paths   *Paths // of that pattern
}

// SetPattern narrows f to a pattern.
func (f *Filter) SetPattern(text string) error {
	f.pattern, f.paths = text, new(Paths)
	return f.paths.Add(text)
}

// Func returns f as a Rule's Match, which is nil if f lets every request through.
func (f *Filter) Func() func(*http.Request) bool {
	if f.paths == nil && len(f.When)+len(f.Unless)+len(f.Exempt) == 0 {
		return nil
	}
	return f.match
}

func (f *Filter) match(r *http.Request) bool {
	if p, ok := r.Body.(*probe); ok {
		p.found = f
		return false
	}
	for _, c := range f.When {
		if !c.possibly(r) {
			return false
		}
	}
	lifts := func(cs Conditions) bool { return every(cs, func(c Condition) bool { return c.certainly(r) }) }
	return (f.paths == nil || f.paths.possibly(r)) && !slices.ContainsFunc(f.Unless, lifts) && !slices.ContainsFunc(f.Exempt, lifts)
}

// probe is the body of a request that asks a Filter's function for the Filter.
type probe struct {
	io.ReadCloser
	found *Filter
}

// behind returns the Filter that a Match was made from, or nil.
//
// The Index needs a loaded rule's conditions, but a field for them would go stale when
// a program wraps or replaces the rule's Match. So they are fetched from Match itself:
// if its code is Filter.match, it is called with a probe. No other function ever sees one.
func behind(match func(*http.Request) bool) *Filter {
	var p probe
	if reflect.ValueOf(match).Pointer() == reflect.ValueOf(new(Filter).match).Pointer() {
		match(&http.Request{Body: &p})
	}
	return p.found
}

// Conditions hold if each of them does.
type Conditions []Condition

// Condition asks that one part of a request be any of several things. It is a
// [*Values], a [*Paths] or a [*Networks].
type Condition interface {
	possibly(*http.Request) bool  // by some reading of the request
	certainly(*http.Request) bool // by every reading
	// terms names each thing that it accepts, alike in all conditions that do.
	terms() []string
	// enter makes x find id for the requests that possibly meet the condition.
	enter(x *Index, id int)
}

// Values is a condition on a Source.
type Values struct {
	Source
	wanted []string // folded
}

// Add accepts one more value.
func (v *Values) Add(value string) {
	if v.Source == (Source{Header, "Host"}) {
		value = route.Hostname(value)
	}
	v.wanted = append(v.wanted, v.fold(value))
}

func (v *Values) wants(folded string) bool { return slices.Contains(v.wanted, folded) }

func (v *Values) possibly(r *http.Request) bool {
	values, _ := v.values(r)
	return slices.ContainsFunc(values, func(value string) bool {
		value = v.fold(value)
		return v.wants(value) || slices.ContainsFunc(v.items(value), v.wants)
	})
}

func (v *Values) certainly(r *http.Request) bool {
	values, sure := v.values(r)
	return sure && len(values) > 0 && every(values, func(value string) bool {
		value = v.fold(value)
		items := v.items(value)
		return v.wants(value) || len(items) > 0 && every(items, v.wants)
	})
}

func every[T any](list []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(list, func(item T) bool { return !holds(item) })
}

// Paths is a condition on the method, host and path.
type Paths struct {
	texts    []string
	patterns []route.Pattern
	index    route.Index
}

// Add accepts one more pattern.
func (p *Paths) Add(text string) error {
	pattern, err := route.Parse(text)
	if err == nil {
		p.texts, p.patterns = append(p.texts, text), append(p.patterns, pattern)
		p.index.Add(pattern, 0)
	}
	return err
}

func (p *Paths) possibly(r *http.Request) bool { return p.index.Any(r) }

func (p *Paths) certainly(r *http.Request) bool {
	return slices.ContainsFunc(p.patterns, func(pattern route.Pattern) bool { return pattern.Exactly(r) })
}

// Networks is a condition on the client's address.
type Networks struct{ list []netip.Prefix }

// Add accepts one more network.
func (n *Networks) Add(network netip.Prefix) { n.list = append(n.list, client.Network(network)) }

func (n *Networks) possibly(r *http.Request) bool {
	sent, origin := addresses(r)
	return slices.ContainsFunc(n.list, func(p netip.Prefix) bool { return p.Contains(sent) || p.Contains(origin) })
}

func (n *Networks) certainly(r *http.Request) bool { return n.possibly(r) }

// addresses returns the client's address, and the one behind it if that is NAT64's.
// NAT64's network may stand only for public addresses, so others are not believed.
func addresses(r *http.Request) (sent, origin netip.Addr) {
	sent = client.Parse(client.Peer(r))
	origin = client.BehindNAT64(sent)
	if !origin.IsGlobalUnicast() || origin.IsPrivate() {
		origin = sent
	}
	return sent, origin
}
