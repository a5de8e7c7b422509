package match

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Kind is the part of a request that a [Source] is in.
type Kind string

// The kinds, as a rule file spells them.
const (
	Header Kind = "header"
	Query  Kind = "query"
	Cookie Kind = "cookie"
)

// Source is a header, a query parameter or a cookie.
type Source struct {
	Kind Kind
	Name string // a header's is canonical
}

// values returns every value that some server might read from r, and whether all
// servers would read the same.
func (s Source) values(r *http.Request) (values []string, sure bool) {
	sure = true
	switch {
	case s.Kind == Query:
		eachParam(r.URL.RawQuery, func(name, value string, wellFormed bool) {
			if name == s.Name {
				values, sure = append(values, value), sure && wellFormed
			}
		})
	case s.Kind == Cookie:
		for _, c := range r.CookiesNamed(s.Name) {
			values = append(values, c.Value)
		}
	case s.Name == "Host": // net/http takes these two out of the header
		values = []string{hostname(r.Host)}
	case s.Name == "Transfer-Encoding":
		values = r.TransferEncoding
	default:
		values = r.Header[s.Name]
	}
	return values, sure
}

// Only returns the source's one value. Differing values count as none: servers
// disagree on which is meant, so a client could vary the one that is ignored.
func (s Source) Only(r *http.Request) string {
	values, sure := s.values(r)
	if !sure || len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
		return ""
	}
	return strings.TrimSpace(values[0])
}

// eachParam visits the parameters of a query, also those that url.ParseQuery
// drops, since the server behind a gateway may not. To some servers "a=1;b=2" is
// one parameter and to others two, so all three are visited. Likewise a "#" ends
// the query for some, and is plain text to others.
func eachParam(query string, visit func(name, value string, wellFormed bool)) {
	read := func(param string, wellFormed bool) {
		name, value, _ := strings.Cut(param, "=")
		name, nameOK := unescapeQuery(name)
		value, valueOK := unescapeQuery(value)
		visit(name, value, wellFormed && nameOK && valueOK)
	}
	inFragment := false
	for param := range strings.SplitSeq(query, "&") {
		single := !strings.ContainsAny(param, ";#")
		read(param, single && !inFragment)
		if !single {
			inFragment = inFragment || strings.Contains(param, "#")
			for part := range strings.FieldsFuncSeq(param, func(c rune) bool { return c == ';' || c == '#' }) {
				read(part, false)
			}
		}
	}
}

var escape = regexp.MustCompile(`%[[:xdigit:]]{2}|\+`)

// unescapeQuery decodes the escapes that are well formed, and reports whether all were.
func unescapeQuery(s string) (string, bool) {
	if plain, err := url.QueryUnescape(s); err == nil {
		return plain, true
	}
	return escape.ReplaceAllStringFunc(s, func(one string) string {
		plain, _ := url.QueryUnescape(one)
		return plain
	}), false
}

// hasParameters reports whether the source's values are lists of items that may
// carry parameters, as in "text/html; charset=utf-8" and "gzip, br;q=0.5".
func (s Source) hasParameters() bool {
	return s.Kind == Header && slices.Contains([]string{"Content-Type", "Accept", "Accept-Encoding", "Accept-Language"}, s.Name)
}

// fold returns a value in the form in which values are compared.
func (s Source) fold(value string) string {
	if s.hasParameters() {
		value = strings.ReplaceAll(strings.ReplaceAll(value, " ", ""), `"`, "")
	}
	for i := range len(value) {
		if value[i] >= utf8.RuneSelf { // some letters have two lower cases
			value = strings.ToUpper(value)
			break
		}
	}
	return strings.ToLower(strings.TrimSpace(value))
}

// items returns the items of a folded value without their parameters, or nil if
// there is no more to it than the value itself.
func (s Source) items(folded string) []string {
	if !s.hasParameters() || !strings.ContainsAny(folded, ",;") {
		return nil
	}
	items := strings.Split(folded, ",")
	for i := range items {
		item, _, _ := strings.Cut(items[i], ";")
		items[i] = strings.TrimSpace(item)
	}
	return items
}
