package filter

import (
	"math"
	"net/http"
	"net/netip"
	"slices"

	"github.com/sluice/sluice/httplimit/internal/route"
)

// Rule is the part of an httplimit.Rule that says where it applies.
type Rule struct {
	Pattern string
	Match   func(*http.Request) bool
}

// Index finds the rules that may apply to a request, at about the same cost
// however many there are. Each rule is entered under one of its conditions, the
// one that it shares with the fewest others; its Match then tests the rest.
type Index struct {
	always         []int
	paths          route.Index
	values         map[Source]map[string][]int // by folded value
	headers        []Source                    // the keys of values that are headers
	query, cookies bool                        // values has a key of that kind
	networks       map[netip.Prefix][]int
	lengths        []int // of those networks
}

// NewIndex numbers the rules from 0. Their patterns must be valid.
func NewIndex(rules []Rule) *Index {
	x := &Index{values: map[Source]map[string][]int{}, networks: map[netip.Prefix][]int{}}
	choices, shared := make([]Conditions, len(rules)), map[string]int{}
	for id, r := range rules {
		choices[id] = r.conditions()
		for _, c := range choices[id] {
			for _, term := range c.terms() {
				shared[term]++
			}
		}
	}
	for id := range rules {
		var rarest Condition
		least := math.MaxInt
		for _, c := range choices[id] {
			most := 0
			for _, term := range c.terms() {
				most = max(most, shared[term])
			}
			if most < least {
				rarest, least = c, most
			}
		}
		if rarest == nil {
			x.always = append(x.always, id)
		} else {
			rarest.enter(x, id)
		}
	}
	return x
}

// conditions returns those under which r may be entered. A Pattern that its Match does
// not include is tested by the index alone, so r must then be entered under that.
func (r Rule) conditions() (cs Conditions) {
	if paths := new(Paths); r.Pattern != "" && paths.Add(r.Pattern) == nil {
		cs = append(cs, paths)
	}
	if f := behind(r.Match); f != nil && f.pattern == r.Pattern {
		cs = append(cs, f.When...)
	}
	return cs
}

// Find appends, once each, the numbers of the rules that apply to r if their Match
// agrees. seen is r as the rules' functions see it.
func (x *Index) Find(ids []int, r, seen *http.Request) []int {
	ids = x.paths.Match(ids, r)
	if len(x.values) > 0 {
		ids = x.findValues(ids, r)
	}
	if len(x.lengths) > 0 {
		sent, origin := addresses(seen)
		for _, addr := range slices.Compact([]netip.Addr{sent, origin}) {
			for _, bits := range x.lengths {
				network, _ := addr.Prefix(bits)
				ids = append(ids, x.networks[network]...)
			}
		}
	}
	if len(ids) > 1 {
		slices.Sort(ids)
		ids = slices.Compact(ids)
	}
	return append(ids, x.always...)
}

func (x *Index) findValues(ids []int, r *http.Request) []int {
	look := func(s Source, values ...string) {
		if byValue := x.values[s]; byValue != nil {
			for _, value := range values {
				value = s.fold(value)
				ids = append(ids, byValue[value]...)
				for _, item := range s.items(value) {
					ids = append(ids, byValue[item]...)
				}
			}
		}
	}
	headers := x.headers
	if len(headers) > len(r.Header)+2 { // go through the request's, which are fewer
		for name, values := range r.Header {
			look(Source{Header, name}, values...)
		}
		headers = []Source{{Header, "Host"}, {Header, "Transfer-Encoding"}} // which are not in r.Header
	}
	for _, s := range headers {
		values, _ := s.values(r)
		look(s, values...)
	}
	if x.query {
		eachParam(r.URL.RawQuery, func(name, value string, _ bool) { look(Source{Query, name}, value) })
	}
	if x.cookies {
		for _, c := range r.Cookies() {
			look(Source{Cookie, c.Name}, c.Value)
		}
	}
	return ids
}

func (v *Values) terms() (terms []string) {
	for _, value := range v.wanted {
		terms = append(terms, string(v.Kind)+":"+v.Name+"="+value)
	}
	return terms
}

func (v *Values) enter(x *Index, id int) {
	if x.values[v.Source] == nil {
		x.values[v.Source] = map[string][]int{}
		x.query, x.cookies = x.query || v.Kind == Query, x.cookies || v.Kind == Cookie
		if v.Kind == Header {
			x.headers = append(x.headers, v.Source)
		}
	}
	for _, value := range v.wanted {
		x.values[v.Source][value] = append(x.values[v.Source][value], id)
	}
}

func (p *Paths) terms() []string { return p.texts }

func (p *Paths) enter(x *Index, id int) {
	for _, pattern := range p.patterns {
		x.paths.Add(pattern, id)
	}
}

func (n *Networks) terms() (terms []string) {
	for _, network := range n.list {
		terms = append(terms, "ip:"+network.String())
	}
	return terms
}

func (n *Networks) enter(x *Index, id int) {
	for _, network := range n.list {
		x.networks[network] = append(x.networks[network], id)
		if !slices.Contains(x.lengths, network.Bits()) {
			x.lengths = append(x.lengths, network.Bits())
		}
	}
}
