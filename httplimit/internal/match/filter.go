package match

import (
	"net/http"
	"net/netip"
	"slices"
)

// Filter is all that a rule file says about which requests one rule applies to.
type Filter struct {
	When           Conditions
	Unless, Exempt []Conditions // any one of them lifts the rule

	paths *Paths // the rule's own pattern, or nil
}

// SetPattern narrows f to a pattern.
func (f *Filter) SetPattern(text string) error {
	f.paths = new(Paths)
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
	for _, c := range f.When {
		if !c.possibly(r) {
			return false
		}
	}
	if f.paths != nil && !f.paths.possibly(r) {
		return false
	}
	lifts := func(cs Conditions) bool { return every(cs, func(c Condition) bool { return c.certainly(r) }) }
	return !slices.ContainsFunc(f.Unless, lifts) && !slices.ContainsFunc(f.Exempt, lifts)
}

// Conditions hold if each of them does.
type Conditions []Condition

// Condition asks that one part of a request be any of several things. It is a
// [*Values], a [*Paths] or a [*Networks].
type Condition interface {
	possibly(*http.Request) bool  // by some reading of the request
	certainly(*http.Request) bool // by every reading
}

// Values is a condition on a Source.
type Values struct {
	Source
	wanted []string // folded
}

// Add accepts one more value.
func (v *Values) Add(value string) {
	if v.Source == (Source{Header, "Host"}) {
		value = hostname(value)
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
	patterns []Pattern
	tree     tree
}

// Add accepts one more pattern.
func (p *Paths) Add(text string) error {
	pattern, err := ParsePattern(text)
	if err == nil {
		p.patterns = append(p.patterns, pattern)
		p.tree.add(pattern, 0)
	}
	return err
}

func (p *Paths) possibly(r *http.Request) bool { return p.tree.matches(r) }

func (p *Paths) certainly(r *http.Request) bool {
	return slices.ContainsFunc(p.patterns, func(pattern Pattern) bool { return pattern.matchesExactly(r) })
}

// Networks is a condition on the client's address.
type Networks struct{ list []netip.Prefix }

// Add accepts one more network.
func (n *Networks) Add(network netip.Prefix) { n.list = append(n.list, plainNetwork(network)) }

func (n *Networks) possibly(r *http.Request) bool {
	sent, origin := addresses(r)
	return slices.ContainsFunc(n.list, func(p netip.Prefix) bool { return p.Contains(sent) || p.Contains(origin) })
}

func (n *Networks) certainly(r *http.Request) bool { return n.possibly(r) }

// addresses returns the client's address, and the one behind it if that is NAT64's.
// NAT64's network may stand only for public addresses, so others are not believed.
func addresses(r *http.Request) (sent, origin netip.Addr) {
	sent = ParseAddr(Peer(r))
	origin = behindNAT64(sent)
	if !origin.IsGlobalUnicast() || origin.IsPrivate() {
		origin = sent
	}
	return sent, origin
}
