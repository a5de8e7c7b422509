// Package route matches requests against the patterns of net/http's ServeMux.
//
// A ServeMux cannot do the job itself. It picks one pattern where every matching
// rule must apply, and it tells apart spellings of a path that the server behind
// a gateway may treat as one. Here, in doubt, a request matches.
package route

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
)

// Pattern is a parsed pattern.
type Pattern struct {
	method, host string   // empty: any
	segments     []string // in lower case; an empty one is a wildcard
	subtree      bool     // the path may go on after them
	written      []string // the path's segments, as its author wrote them
}

// Parse reads "[METHOD ][HOST]/[PATH]". It also refuses what a ServeMux would
// take literally though its author cannot have meant it so, since a rule that
// never matches limits nothing and tells nobody.
func Parse(text string) (Pattern, error) {
	var p Pattern
	text = strings.TrimSpace(text)
	if i := strings.IndexFunc(text, unicode.IsSpace); i >= 0 {
		p.method, text = strings.ToUpper(text[:i]), strings.TrimSpace(text[i:])
	}
	host, rest, _ := strings.Cut(text, "/")
	err := cmp.Or(checkMethod(p.method), checkTarget(text), checkSyntax(strings.TrimSpace(p.method+" "+text)), checkHost(host))
	if err != nil {
		return Pattern{}, err
	}
	p.host, p.written = Hostname(host), strings.Split(rest, "/")
	for _, segment := range p.written {
		wildcard := strings.HasPrefix(segment, "{")
		p.subtree = segment == "" || wildcard && strings.HasSuffix(segment, "...}")
		switch {
		case p.subtree || segment == "{$}":
		case wildcard:
			p.segments = append(p.segments, "")
		default:
			p.segments = append(p.segments, strings.ToLower(unescape(segment)))
		}
	}
	return p, nil
}

// MatchesAll reports whether p matches every request.
func (p *Pattern) MatchesAll() bool {
	return p.method == "" && p.host == "" && len(p.segments) == 0 && p.subtree
}

func (p *Pattern) allows(r *http.Request) bool {
	return (p.method == "" || p.method == r.Method || strings.EqualFold(p.method, r.Method) ||
		p.method == http.MethodGet && strings.EqualFold(r.Method, http.MethodHead)) &&
		(p.host == "" || p.host == Hostname(r.Host))
}

// Exactly reports whether r matches with its path sent byte for byte as p was
// written. It is for patterns that lift a limit, where in doubt a request must
// not match: "/static/../admin" is not below "/static/".
func (p *Pattern) Exactly(r *http.Request) bool {
	if !p.allows(r) || p.method != "" && r.Method != p.method && r.Method != http.MethodHead {
		return false
	}
	rest, more := strings.CutPrefix(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()), "/")
	for i, want := range p.written {
		if !more {
			return false
		}
		if p.subtree && i == len(p.written)-1 {
			return rest == "" || !slices.ContainsFunc(strings.Split(strings.TrimSuffix(rest, "/"), "/"), ambiguous)
		}
		var segment string
		segment, rest, more = strings.Cut(rest, "/")
		switch {
		case want == "{$}":
			return segment == "" && !more
		case strings.HasPrefix(want, "{"):
			if ambiguous(segment) {
				return false
			}
		case segment != want && segment != (&url.URL{Path: unescape(want), RawPath: want}).EscapedPath():
			return false
		}
	}
	return !more
}

// ambiguous reports whether some server might take a segment for more or less than one.
func ambiguous(segment string) bool {
	segment = unescape(segment)
	return strings.Trim(segment, ". ") == "" || strings.ContainsAny(segment, `/\;%`) || strings.ContainsFunc(segment, unicode.IsControl)
}

// Hostname returns host in lower case, without a port or a final dot.
func Hostname(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

func unescape(segment string) string {
	if plain, err := url.PathUnescape(segment); err == nil {
		return plain
	}
	return segment
}

// Clean returns a path as the most forgiving server reads it: with no
// empty, "." or ".." segments, no ";parameters", and backslashes as slashes.
func Clean(p string) string {
	if isClean(p) {
		return p
	}
	segments := strings.Split(strings.ReplaceAll(p, `\`, "/"), "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	clean := path.Clean("/" + strings.Join(segments, "/"))
	if segments[len(segments)-1] == "" && clean != "/" {
		clean += "/"
	}
	return clean
}

// isClean is a quick test, which fails some clean paths such as "/.well-known".
func isClean(p string) bool {
	var previous byte
	for _, c := range []byte(p) {
		if c == ';' || c == '\\' || previous == '/' && (c == '/' || c == '.') {
			return false
		}
		previous = c
	}
	return p != ""
}
