// Package route matches requests against the patterns of net/http's ServeMux.
//
// A ServeMux cannot do the job itself. It picks one pattern where every matching
// rule must apply, and it tells apart spellings of a path that the server behind
// a gateway may treat as one. Here, in doubt, a request matches.
package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode"
)

// Pattern is a parsed pattern.
type Pattern struct {
	method, host string   // empty: any
	segments     []string // in lower case; an empty one is a wildcard
	subtree      bool     // the path may go on after them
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
	if err := checkSyntax(strings.TrimSpace(p.method + " " + text)); err != nil {
		return Pattern{}, err
	}
	host, rest, _ := strings.Cut(text, "/")
	switch p.host = Hostname(host); {
	case strings.ContainsFunc(text, unicode.IsSpace):
		return Pattern{}, errors.New("want at most one method and one path; write a space in a path as %20")
	case strings.Contains(text, "?"):
		return Pattern{}, errors.New("a pattern cannot match the query")
	case strings.Contains(text, "*"):
		return Pattern{}, errors.New("* is not a wildcard: write {name} for one segment, or end in / for all below")
	case strings.Contains(text, "/:"):
		return Pattern{}, errors.New(":name is not a wildcard: write {name}")
	case strings.HasSuffix(host, ":"):
		return Pattern{}, errors.New("leave out the scheme")
	case strings.Contains(text, "//") || strings.Contains(text+"/", "/./") || strings.Contains(text+"/", "/../"):
		return Pattern{}, errors.New(`want a clean path, with no empty, "." or ".." segment`)
	case host != "" && p.host != "localhost" && !strings.ContainsAny(host, ".:"):
		return Pattern{}, fmt.Errorf("start the path with /, or write %q if that is a host", host+".")
	}
	for segment := range strings.SplitSeq(rest, "/") {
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

// checkSyntax asks net/http, which has no other way to say it than to panic.
func checkSyntax(pattern string) (err error) {
	defer func() {
		if why := recover(); why != nil {
			err = errors.New(strings.TrimPrefix(fmt.Sprint(why), fmt.Sprintf("parsing %q: ", pattern)))
		}
	}()
	http.NewServeMux().Handle(pattern, http.NotFoundHandler())
	return nil
}

func (p *Pattern) allows(r *http.Request) bool {
	return (p.method == "" || p.method == r.Method || strings.EqualFold(p.method, r.Method) ||
		p.method == http.MethodGet && strings.EqualFold(r.Method, http.MethodHead)) &&
		(p.host == "" || p.host == Hostname(r.Host))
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
