package web

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxRobots is how much of a robots.txt is read. RFC 9309 asks for 500 KiB.
const maxRobots = 512 << 10

// Robots is what a robots.txt asks of one crawler. The zero value allows all.
type Robots struct {
	rules []rule
	Delay time.Duration // Crawl-delay, an extension of RFC 9309
}

type rule struct {
	pattern string // as matchForm spells it
	length  int    // as it was written; the longest rule wins
	allow   bool
}

// ErrNotText is the error for a robots.txt that no further try will make readable.
var ErrNotText = errors.New("it holds NUL bytes: want UTF-8, or UTF-16 with a byte-order mark")

// ReadRobots reads a robots.txt, which is UTF-8 unless a byte-order mark says otherwise.
func ReadRobots(body io.Reader, agent string) (Robots, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(body, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxRobots+1))
	text := string(data)
	switch {
	case err != nil:
		return Robots{}, err
	case strings.Contains(text, "\x00"): // we would see no rules, and fetch everything
		return Robots{}, ErrNotText
	case len(text) > maxRobots: // half a rule would say something else
		text = text[:strings.LastIndexAny(text[:maxRobots], "\r\n")+1]
	}
	return parseRobots(text, agent), nil
}

// robotsLine matches a field and its value. It forgives a missing colon, and
// spellings such as "User agent" and "Dissallow".
var robotsLine = regexp.MustCompile(`(?i)^(?:(user[-_ ]?agent)|(crawl[-_ ]?delay)|(allow)|dis+al+ow)(?: ?:| |$) ?(.*)`)

// audience is whom some User-agent lines address.
type audience struct{ us, anyone bool }

// parseRobots merges the groups that name agent or, if none does, those for "*".
// Lines that it does not understand are skipped, as the RFC requires.
//
// Only a rule ends a group's User-agent lines, so a rule is for every crawler
// named since the last rule. A Crawl-delay is only for those named right above it.
func parseRobots(text, agent string) Robots {
	var (
		ours, anyones       Robots
		group, above        audience
		named               bool
		afterRule, afterAny bool // since the last User-agent line, there was a rule; a rule or a delay
	)
	of := func(a audience) *Robots {
		switch {
		case a.us:
			return &ours
		case a.anyone:
			return &anyones
		}
		return new(Robots)
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line, _, _ = strings.Cut(line, "#")
		m := robotsLine.FindStringSubmatch(strings.Join(strings.Fields(line), " "))
		if m == nil {
			continue
		}
		switch isAgent, isDelay, isAllow, value := m[1] != "", m[2] != "", m[3] != "", m[4]; {
		case isAgent:
			if afterRule {
				group = audience{}
			}
			if afterAny {
				above = audience{}
			}
			us, anyone := names(value, agent), product(value) == "*"
			group = audience{group.us || us, group.anyone || anyone}
			above = audience{above.us || us, above.anyone || anyone}
			named, afterRule, afterAny = named || us, false, false
		case isDelay:
			afterAny = true
			of(above).addDelay(value)
		default:
			afterRule, afterAny = true, true
			of(group).addRule(value, isAllow)
		}
	}
	return *of(audience{us: named, anyone: true})
}

// names reports whether a site means agent by name.
func names(name, agent string) bool {
	return name != "" && strings.EqualFold(product(name), product(agent))
}

// product returns the name in a User-Agent such as "name/1.0 (comment)".
func product(agent string) string {
	if i := strings.IndexAny(agent, "/ \t"); i >= 0 {
		return agent[:i]
	}
	return agent
}

// addDelay reads a number of seconds, such as "2", "0.5", "0,5" or "10 seconds".
func (r *Robots) addDelay(value string) {
	number, _, _ := strings.Cut(strings.ToLower(value), "s")
	number = strings.Replace(strings.TrimSpace(number), ",", ".", 1)
	if seconds, _ := strconv.ParseFloat(number, 64); seconds > 0 {
		const longest = 1e9 // seconds: longer than any crawl, and within a Duration
		r.Delay = max(r.Delay, time.Duration(min(seconds, longest)*1e6+0.5)*time.Microsecond)
	}
}

func (r *Robots) addRule(value string, allow bool) {
	if value == "" {
		return
	}
	if !allow { // a byte that was not UTF-8 could have meant any character
		value = strings.ReplaceAll(value, "\ufffd", "*")
	}
	length := len(normalEscapes(value, reserved))
	end := ""
	if body, ok := strings.CutSuffix(value, "$"); ok {
		value, end = body, "$"
	}
	pattern := matchForm(value, "*")
	r.rules = append(r.rules, rule{pattern + end, length, allow})

	// What follows a "*" may also lie in the query, which is spelled differently.
	if head, tail, ok := strings.Cut(pattern, "*"); ok && !strings.Contains(pattern, "?") && strings.Contains(tail, "/") {
		r.rules = append(r.rules, rule{head + "*" + normalEscapes(tail, "*") + end, length, allow})
	}
}

// matchForm spells a path and query so that escaping makes no difference. It
// escapes all but the path's slashes, the "?" and the characters of keep.
func matchForm(s, keep string) string {
	path, query, hasQuery := strings.Cut(s, "?")
	path = normalEscapes(path, "/"+keep)
	if hasQuery {
		path += "?" + normalEscapes(query, keep)
	}
	return path
}

// Allows judges a URL's path and query. The longest matching pattern decides,
// and Allow wins a tie.
func (r Robots) Allows(path string) bool {
	path = matchForm(path, "")
	best := rule{allow: true}
	for _, rule := range r.rules {
		longer := rule.length - best.length
		wins := longer > 0 || longer == 0 && rule.allow
		if wins && matches(rule.pattern, path) {
			best = rule
		}
	}
	return best.allow
}

// matches reports whether path starts with pattern, in which "*" is any text
// and a final "$" is the end of the path. It never backtracks.
func matches(pattern, path string) bool {
	pattern, toEnd := strings.CutSuffix(pattern, "$")
	part, pattern, more := strings.Cut(pattern, "*")
	path, ok := strings.CutPrefix(path, part)
	for ok && more {
		part, pattern, more = strings.Cut(pattern, "*")
		if toEnd && !more {
			return strings.HasSuffix(path, part)
		}
		_, path, ok = strings.Cut(path, part)
	}
	return ok && (!toEnd || path == "")
}
