package main

import (
	"strconv"
	"strings"
	"time"
)

// maxRobots is how much of a robots.txt is read. RFC 9309 asks for 500 KiB.
const maxRobots = 512 << 10

// robots is what a robots.txt asks of one crawler. The zero value allows all.
type robots struct {
	rules []rule
	delay time.Duration // Crawl-delay, an extension of RFC 9309
}

type rule struct {
	pattern string
	allow   bool
}

// parseRobots merges the groups that name agent or, if none does, those for "*".
// Lines that it does not understand are skipped, as the RFC requires.
func parseRobots(text, agent string) robots {
	if len(text) > maxRobots { // half a rule would say something else
		text = text[:strings.LastIndexAny(text[:maxRobots], "\r\n")+1]
	}
	var (
		ours, anyones    robots
		forUs, forAnyone bool // whom the current group addresses
		named, inRules   bool
	)
	isLineEnd := func(r rune) bool { return r == '\n' || r == '\r' }
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\ufeff"), isLineEnd) {
		line, _, _ = strings.Cut(line, "#")
		field, value, _ := strings.Cut(line, ":")
		field, value = strings.ToLower(strings.TrimSpace(field)), strings.TrimSpace(value)
		switch field {
		case "user-agent":
			if inRules {
				forUs, forAnyone, inRules = false, false, false
			}
			forUs = forUs || value != "" && strings.EqualFold(product(value), product(agent))
			forAnyone = forAnyone || value == "*"
			named = named || forUs
		case "allow", "disallow", "crawl-delay":
			inRules = true
			if forUs {
				ours.add(field, value)
			} else if forAnyone {
				anyones.add(field, value)
			}
		}
	}
	if named {
		return ours
	}
	return anyones
}

// product returns the name in a User-Agent such as "name/1.0 (comment)".
func product(agent string) string {
	if i := strings.IndexAny(agent, "/ \t"); i >= 0 {
		return agent[:i]
	}
	return agent
}

func (r *robots) add(field, value string) {
	if field == "crawl-delay" {
		if seconds, _ := strconv.ParseFloat(value, 64); seconds > 0 {
			const longest = 1e9 // seconds: far beyond maxPause, and within a Duration
			r.delay = max(r.delay, time.Duration(min(seconds, longest)*1e6+0.5)*time.Microsecond)
		}
	} else if value != "" {
		r.rules = append(r.rules, rule{normalEscapes(value), field == "allow"})
	}
}

// allows judges the path and query of a canonical URL. The longest matching
// pattern decides, and Allow wins a tie.
func (r robots) allows(path string) bool {
	best := rule{allow: true}
	for _, rule := range r.rules {
		longer := len(rule.pattern) - len(best.pattern)
		if (longer > 0 || longer == 0 && rule.allow) && matches(rule.pattern, path) {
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
