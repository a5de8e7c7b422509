package match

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

// ParsePattern reads "[METHOD ][HOST]/[PATH]". It also refuses what a ServeMux would
// take literally though its author cannot have meant it so, since a rule that
// never matches limits nothing and tells nobody.
func ParsePattern(text string) (Pattern, error) {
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
	p.host, p.written = hostname(host), strings.Split(rest, "/")
	for _, segment := range p.written {
		wildcard := strings.HasPrefix(segment, "{")
		p.subtree = segment == "" || wildcard && strings.HasSuffix(segment, "...}")
		switch {
		case p.subtree || segment == "{$}":
		case wildcard:
			p.segments = append(p.segments, "")
		default:
			p.segments = append(p.segments, strings.ToLower(unescapePath(segment)))
		}
	}
	return p, nil
}

// MatchesAll reports whether p matches every request.
func (p *Pattern) MatchesAll() bool {
	everyPath := len(p.segments) == 0 && p.subtree
	return everyPath && p.method == "" && p.host == ""
}

// allows reports whether r has the method of p, in any letter case, and its host.
func (p *Pattern) allows(r *http.Request) bool {
	methodFits := p.allowsMethod(r.Method) || p.allowsMethod(strings.ToUpper(r.Method))
	return methodFits && (p.host == "" || p.host == hostname(r.Host))
}

func (p *Pattern) allowsMethod(method string) bool {
	headForGet := method == http.MethodHead && p.method == http.MethodGet
	return p.method == "" || p.method == method || headForGet
}

// matchesExactly reports whether r matches with its path sent byte for byte as p was
// written. It is for patterns that lift a limit, where in doubt a request must
// not match: "/static/../admin" is not below "/static/".
func (p *Pattern) matchesExactly(r *http.Request) bool {
	if !p.allows(r) || !p.allowsMethod(r.Method) {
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
		case segment != want && segment != (&url.URL{Path: unescapePath(want), RawPath: want}).EscapedPath():
			return false
		}
	}
	return !more
}

// ambiguous reports whether some server might take a segment for more or less than one.
func ambiguous(segment string) bool {
	segment = unescapePath(segment)
	return strings.Trim(segment, ". ") == "" || strings.ContainsAny(segment, `/\;%`) || strings.ContainsFunc(segment, unicode.IsControl)
}

// hostname returns host in lower case, without a port or a final dot.
func hostname(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}

func unescapePath(segment string) string {
	if plain, err := url.PathUnescape(segment); err == nil {
		return plain
	}
	return segment
}

// CleanPath returns a path as the most forgiving server reads it: with no
// empty, "." or ".." segments, no ";parameters", and backslashes as slashes.
func CleanPath(p string) string {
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
		oddSegment := previous == '/' && (c == '/' || c == '.')
		if oddSegment || c == ';' || c == '\\' {
			return false
		}
		previous = c
	}
	return p != ""
}
