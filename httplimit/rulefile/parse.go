package rulefile

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/internal/route"
	"github.com/sluice/sluice/internal/check"
)

func parse(path, text string) ([]httplimit.Rule, error) {
	rules, err := parseRules(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return rules, nil
}

func parseRules(text string) ([]httplimit.Rule, error) {
	root, err := document(text)
	if err != nil {
		return nil, err
	}
	var list *yaml.Node
	err = eachField("file", root, func(name string, value *yaml.Node) error {
		if !strings.EqualFold(name, "rules") {
			return unknownField(name, "rules")
		}
		if list != nil {
			return givenTwice(name)
		}
		list = value
		return nil
	})
	if err != nil {
		return nil, err
	}
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil, at(cmp.Or(list, root), check.Invalid("rules", `want a list, each rule starting with "- "; write "rules: []" for none`))
	}

	rules, lines := []httplimit.Rule{}, map[string]int{}
	for _, n := range list.Content {
		rule, err := parseRule(n)
		if line, taken := lines[rule.Name]; taken {
			err = check.Invalid("name", fmt.Sprintf("the rule on line %d is called %q too", line, rule.Name))
		}
		if err != nil {
			return nil, at(n, err)
		}
		rules, lines[rule.Name] = append(rules, rule), n.Line
	}
	return rules, nil
}

func unknownField(name, known string) error {
	return check.Invalid(fmt.Sprintf("field %q", name), "unknown, want "+known)
}

func givenTwice(name string) error {
	return check.Invalid(fmt.Sprintf("field %q", name), "given twice")
}

// draft is a rule whose fields are being read.
type draft struct {
	httplimit.Rule
	pattern *route.Index
	when    []condition
}

func parseRule(n *yaml.Node) (httplimit.Rule, error) {
	var d draft
	var seen []string
	err := eachField("rule", n, func(name string, value *yaml.Node) error {
		field := strings.ToLower(name)
		if slices.Contains([]string{"max-wait", "maxwait", "max wait"}, field) {
			field = "max_wait"
		}
		if slices.Contains(seen, field) {
			return givenTwice(name)
		}
		seen = append(seen, field)
		return d.set(field, name, value)
	})
	switch {
	case err != nil:
		return httplimit.Rule{}, err
	case d.Name == "":
		return httplimit.Rule{}, check.Invalid("rule", "it has no name")
	case d.Limit.Rate == sluice.Rate{}:
		return httplimit.Rule{}, check.Invalid(fmt.Sprintf("rule %q", d.Name), "it has no rate")
	case d.Limit.Burst > 0:
		d.Limit.Algorithm = cmp.Or(d.Limit.Algorithm, sluice.TokenBucket)
	default:
		d.Limit.Algorithm = cmp.Or(d.Limit.Algorithm, sluice.SlidingWindow)
	}
	if d.pattern != nil || d.when != nil {
		d.Match = d.matches
	}
	return d.Rule, d.Limit.Validate()
}

// matches is the rule's Match. The Middleware has tried the pattern by then, but
// other callers of Match have not.
func (d *draft) matches(r *http.Request) bool {
	for i := range d.when {
		if !d.when[i].holds(r) {
			return false
		}
	}
	return d.pattern == nil || d.pattern.Any(r)
}

func (d *draft) set(field, typed string, value *yaml.Node) error {
	text, err := scalar(field, value) // for the fields that take one value
	var bad error
	switch field {
	case "key":
		d.Key, err = parseKey(value)
	case "when":
		d.when, err = parseWhen(value)
	case "name":
		d.Name = text
	case "match":
		d.Pattern = text
		d.pattern, bad = parsePattern(text)
	case "rate":
		d.Limit.Rate, bad = sluice.ParseRate(text)
	case "algorithm":
		bad = d.Limit.Algorithm.UnmarshalText([]byte(text))
	case "burst":
		d.Limit.Burst, bad = parseBurst(text)
	case "max_wait":
		d.MaxWait, bad = parseWait(text)
	case "shadow":
		d.Shadow, bad = parseSwitch(text)
	default:
		return unknownField(typed, "name, match, when, key, rate, algorithm, burst, max_wait or shadow")
	}
	return cmp.Or(err, bad)
}

func badValue(field, text, why string) error {
	return check.Invalid(fmt.Sprintf("%s %q", field, text), why)
}

func parsePattern(text string) (*route.Index, error) {
	p, err := route.Parse(text)
	if err != nil {
		return nil, badValue("match", text, err.Error())
	}
	index := new(route.Index)
	index.Add(p, 0)
	return index, nil
}

func parseBurst(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, badValue("burst", text, "want a whole number, at least 1, in digits alone")
	}
	return n, nil
}

// parseWait reads a duration in any form that a rate's period may take, or 0.
func parseWait(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	once, err := sluice.ParseRate("1/" + text)
	if err != nil {
		return 0, badValue("max_wait", text, `want a number and a unit, as in "500ms" or "2s"`)
	}
	return once.Per, nil
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, badValue("shadow", text, "want true or false")
}
