package rulefile

import (
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/httplimit/internal/match"
	"github.com/sluice/sluice/internal/check"
)

const doesNotNegate = `does not mean "not": to leave requests out, use unless, as in "unless: {header:X-Plan: pro}"`

func parseExempt(n *yaml.Node) ([]match.Conditions, error) {
	switch list := resolve(n); {
	case isNull(list) || list.Kind == yaml.SequenceNode && len(list.Content) == 0:
		return nil, nil
	case list.Kind == yaml.MappingNode && len(list.Content) > 2: // any of them, or all?
		return nil, check.Invalid("exempt", `want a list, each exemption starting with "- "`)
	}
	return parseExceptions("exempt", n)
}

// parseExceptions reads one set of conditions that lifts a rule, or a list of such sets.
func parseExceptions(field string, n *yaml.Node) (sets []match.Conditions, err error) {
	err = eachItem(field, n, func(item *yaml.Node) error {
		set, err := parseConditions(field, item)
		if err == nil && len(set) == 0 {
			err = check.Invalid(field, "it has no conditions, so nothing would be limited")
		}
		sets = append(sets, set)
		return err
	})
	return sets, err
}

func parseConditions(field string, n *yaml.Node) (set match.Conditions, err error) {
	if resolve(n).Kind != yaml.MappingNode {
		return nil, at(n, check.Invalid(field, `want conditions, as in "path: /healthz", "ip: 10.0.0.0/8" or "header:X-Plan: free"`))
	}
	var seen []match.Source
	err = eachField(field, n, func(name string, value *yaml.Node) (err error) {
		var c match.Condition
		from, ok := parseSource(name)
		switch {
		case slices.Contains(seen, from):
			return check.Invalid(field, name+" is given twice; list its values in [brackets]")
		case ok:
			c, err = parseValues(field, from, value)
		case strings.EqualFold(name, "path"):
			c, err = parsePaths(value, field != "when")
		case strings.EqualFold(name, "ip"):
			c, err = parseNetworks(value)
		default:
			return badValue(field, name, "want ip, path, header:NAME, query:NAME or cookie:NAME, then a colon, a space and the value; "+
				"list several values in [brackets]")
		}
		set, seen = append(set, c), append(seen, from)
		return err
	})
	return set, err
}

func parsePaths(n *yaml.Node, lifts bool) (match.Condition, error) {
	paths := new(match.Paths)
	return paths, eachValue("path", n, func(text string) error {
		if p, err := match.ParsePattern(text); lifts && err == nil && p.MatchesAll() {
			return badValue("path", text, `that is every path, so nothing would be limited; write "/{$}" for / alone`)
		}
		return because("path", text, paths.Add(text))
	})
}

func parseNetworks(n *yaml.Node) (match.Condition, error) {
	networks := new(match.Networks)
	return networks, eachValue("ip", n, func(text string) error {
		network, err := netip.ParsePrefix(text)
		if addr, bad := netip.ParseAddr(text); bad == nil {
			network, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return badValue("ip", text, "want an address, a network such as 10.0.0.0/8, or a list of them in [brackets]")
		}
		networks.Add(network)
		return nil
	})
}

func parseValues(field string, from match.Source, n *yaml.Node) (match.Condition, error) {
	values := &match.Values{Source: from}
	return values, eachItem(field, n, func(item *yaml.Node) error {
		if name, text, ok := pair(field, item); ok && strings.EqualFold(name, "literal") {
			values.Add(text)
			return nil
		}
		text, err := scalar(field, item)
		if err != nil {
			return err
		}
		if why := mistake(from, text); why != "" {
			return badValue(field, text, fmt.Sprintf("%s. If requests do carry this very text, write {literal: %q}", why, text))
		}
		values.Add(text)
		return nil
	})
}

var (
	negation   = regexp.MustCompile(`^(!|<>|(?i:not) )`)
	expression = regexp.MustCompile(`\*|^[~^]|\$$|\$\{|^[<>=]=? |^==\w|^[<>]=?\d|\.\+|\\[dwsb.]|^\(.*\|.*\)$`)
	separator  = regexp.MustCompile(`\s*(?:,|\|\|?| or | OR )\s*`)
)

// mistake says why text, compared whole, cannot be what its author meant, or returns "".
func mistake(from match.Source, text string) string {
	_, notNetwork := netip.ParsePrefix(text)
	decoded, notEncoded := url.QueryUnescape(text)
	switch {
	case from.Kind == match.Header && notNetwork == nil:
		return fmt.Sprintf(`values are compared whole: for the clients in a network, write "ip: %s"`, text)
	case from.Kind == match.Query && notEncoded == nil && strings.Contains(text, "%"):
		return fmt.Sprintf("a query is compared after decoding: write %q", decoded)
	case from == match.Source{Kind: match.Header, Name: "Host"} && (strings.Contains(text, "/") || text[0] == '.'):
		return "want the whole name of one host, as in api.example.com"
	case negation.MatchString(text):
		return "that " + doesNotNegate
	case expression.MatchString(strings.ReplaceAll(text, "*/*", "")):
		return "values are compared whole, with no wildcards, operators or variables: list each one, as in [Googlebot/2.1, bingbot/2.0]"
	case separator.MatchString(text) && !strings.ContainsAny(text, `(;="`): // as in a User-Agent
		return "for any of several values, write [" + separator.ReplaceAllString(text, ", ") + "]"
	}
	return ""
}
