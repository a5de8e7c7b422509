package rulefile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/internal/match"
	"github.com/sluice/sluice/internal/calendar"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/limit"
)

func parse(path, text string) ([]httplimit.Rule, error) {
	rules, err := parseRules(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, withHint(err, text))
	}
	return rules, nil
}

func parseRules(text string) ([]httplimit.Rule, error) {
	root, err := document(text)
	if err != nil {
		return nil, err
	}
	var list *yaml.Node
	var exempt []match.Conditions
	err = eachNamedField("file", root, func(field, typed string, value *yaml.Node) (err error) {
		switch field {
		case "rules":
			list = value
		case "exempt":
			exempt, err = parseExempt(value)
		default:
			err = unknownField(typed, "rules or exempt")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil, at(cmp.Or(list, root), check.Invalid("rules", `want a list, each rule starting with "- "; write "rules: []" for none`))
	}

	rules, lines := []httplimit.Rule{}, map[string]int{}
	for _, n := range list.Content {
		rule, err := parseRule(n, exempt)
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

// eachNamedField is eachField for fields whose names are ours. It gives visit each
// name in its standard spelling and as typed, and refuses one that is given twice.
func eachNamedField(what string, n *yaml.Node, visit func(field, typed string, value *yaml.Node) error) error {
	var seen []string
	return eachField(what, n, func(typed string, value *yaml.Node) error {
		field := strings.ToLower(typed)
		if slices.Contains([]string{"max-wait", "maxwait", "max wait"}, field) {
			field = "max_wait"
		}
		if slices.Contains(seen, field) {
			return check.Invalid(fmt.Sprintf("field %q", typed), "given twice")
		}
		seen = append(seen, field)
		return visit(field, typed, value)
	})
}

// draft is a rule whose fields are being read.
type draft struct {
	httplimit.Rule
	filter match.Filter
}

func parseRule(n *yaml.Node, exempt []match.Conditions) (httplimit.Rule, error) {
	d := draft{filter: match.Filter{Exempt: exempt}}
	err := eachNamedField("rule", n, d.set)
	switch {
	case err != nil:
		return httplimit.Rule{}, err
	case d.Name == "":
		return httplimit.Rule{}, check.Invalid("rule", "it has no name")
	case d.Limit.Rate == sluice.Rate{}:
		return httplimit.Rule{}, check.Invalid(fmt.Sprintf("rule %q", d.Name), "it has no rate")
	}
	d.Limit.Algorithm = cmp.Or(d.Limit.Algorithm, limit.ImpliedAlgorithm(d.Limit))
	d.Match = d.filter.Func()
	return d.Rule, d.Limit.Validate()
}

func (d *draft) set(field, typed string, value *yaml.Node) error {
	text, err := scalar(field, value) // for the fields that take one value
	var bad error
	switch field {
	case "key":
		d.Key, err = parseKey(value)
	case "when":
		d.filter.When, err = parseConditions(field, value)
	case "unless":
		d.filter.Unless, err = parseExceptions(field, value)
	case "count":
		d.Count, err = parseCount(value)
	case "name":
		d.Name = text
	case "match":
		d.Pattern = text
		bad = because(field, text, d.filter.SetPattern(text))
	case "rate":
		d.Limit.Rate, bad = sluice.ParseRate(text)
	case "zone":
		d.Limit.Zone, bad = parseZone(text)
	case "algorithm":
		bad = d.Limit.Algorithm.UnmarshalText([]byte(text))
	case "burst":
		d.Limit.Burst, bad = parseBurst(text)
	case "max_wait":
		d.MaxWait, bad = parseWait(text)
	case "shadow":
		d.Shadow, bad = parseSwitch(text)
	default:
		return unknownField(typed, "name, match, when, unless, key, count, rate, zone, algorithm, burst, max_wait or shadow")
	}
	return cmp.Or(err, bad)
}

func badValue(field, text, why string) error {
	return check.Invalid(fmt.Sprintf("%s %q", field, text), why)
}

// because is badValue for a cause that may be nil.
func because(field, text string, cause error) error {
	if cause == nil {
		return nil
	}
	return badValue(field, text, cause.Error())
}

// statusForm is a status that can end a response, or a class of them.
var statusForm = regexp.MustCompile(`^(101|[2-5](\d\d|xx))$`)

func parseCount(n *yaml.Node) (func(status int) bool, error) {
	var spans [][2]int
	err := eachValue("count", n, func(text string) error {
		lower := strings.ToLower(text)
		if !statusForm.MatchString(lower) {
			return badValue("count", text, "want a status such as 401, a class such as 4xx, or a list of them in [brackets]")
		}
		first, _ := strconv.Atoi(strings.ReplaceAll(lower, "x", "0"))
		last, _ := strconv.Atoi(strings.ReplaceAll(lower, "x", "9"))
		spans = append(spans, [2]int{first, last})
		return nil
	})
	return func(status int) bool {
		return slices.ContainsFunc(spans, func(span [2]int) bool { return span[0] <= status && status <= span[1] })
	}, err
}

func parseZone(text string) (string, error) {
	zone, err := calendar.ParseZone(text)
	if err != nil {
		return "", check.Invalid("zone", err.Error())
	}
	return zone, nil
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
