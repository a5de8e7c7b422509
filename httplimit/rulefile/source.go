package rulefile

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/httplimit/internal/client"
	"github.com/sluice/sluice/httplimit/internal/route"
	"github.com/sluice/sluice/internal/check"
)

var headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

// source is a header or a query parameter.
type source struct{ header, query string }

// parseSource reads "header:NAME" or "query:NAME".
func parseSource(text string) (_ source, ok bool) {
	kind, name, _ := strings.Cut(text, ":")
	kind, name = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)
	if kind == "query" {
		return source{query: name}, name != ""
	}
	return source{header: http.CanonicalHeaderKey(name)}, kind == "header" && headerName.MatchString(name)
}

func (s source) values(r *http.Request) []string {
	switch s.header {
	case "":
		return r.URL.Query()[s.query]
	case "Host": // net/http takes it out of the header
		return []string{route.Hostname(r.Host)}
	}
	return r.Header[s.header]
}

// only returns the source's one value. Differing values count as none: servers
// disagree on which is meant, so a client could vary the one that is ignored.
func (s source) only(r *http.Request) string {
	values := s.values(r)
	if len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
		return ""
	}
	return strings.TrimSpace(values[0])
}

// keyPart returns one part of a key, or "" for the client's address.
type keyPart = func(*http.Request) string

func parseKey(n *yaml.Node) (func(*http.Request) string, error) {
	list, err := items("key", n)
	if err != nil {
		return nil, err
	}
	var parts []keyPart
	for _, item := range list {
		part, err := parseKeyPart(item)
		if err != nil {
			return nil, at(item, err)
		}
		parts = append(parts, part)
	}
	if len(parts) == 1 {
		return parts[0], nil
	}
	return func(r *http.Request) string { return joinKey(parts, r) }, nil
}

// parseKeyPart returns nil for "ip".
func parseKeyPart(n *yaml.Node) (keyPart, error) {
	text, err := scalar("key", n)
	if pair := resolve(n); pair.Kind == yaml.MappingNode && len(pair.Content) == 2 { // "header: NAME"
		kind, badKind := scalar("key", pair.Content[0])
		name, badName := scalar("key", pair.Content[1])
		text, err = kind+":"+name, cmp.Or(badKind, badName)
	}
	switch from, ok := parseSource(text); {
	case err != nil:
		return nil, err
	case strings.EqualFold(text, "ip"):
		return nil, nil
	case strings.EqualFold(text, "global"):
		return func(*http.Request) string { return "global" }, nil
	case ok && !strings.Contains(text, ","):
		return from.only, nil
	}
	return nil, badValue("key", text, "want ip, global, header:NAME or query:NAME, or a list of them in [brackets]")
}

// joinKey escapes the parts, so that no two lists of them give the same key.
func joinKey(parts []keyPart, r *http.Request) string {
	key := make([]byte, 0, 128)
	for _, part := range parts {
		var value string
		if part != nil {
			value = part(r)
		}
		if value == "" {
			key = client.AppendKey(append(key, '@'), client.Peer(r))
		}
		key = append(append(key, url.QueryEscape(value)...), ',')
	}
	return string(key[:len(key)-1])
}

// condition is one entry of "when".
type condition struct {
	source
	wanted []string
}

func (c *condition) holds(r *http.Request) bool {
	for _, value := range c.values(r) {
		for _, want := range c.wanted {
			if strings.EqualFold(strings.TrimSpace(value), want) {
				return true
			}
		}
	}
	return false
}

func parseWhen(n *yaml.Node) (when []condition, err error) {
	err = eachField("when", n, func(name string, value *yaml.Node) error {
		from, ok := parseSource(name)
		if !ok {
			return badValue("when", name, "want header:NAME or query:NAME, then a colon, a space and the value")
		}
		if slices.ContainsFunc(when, func(c condition) bool { return c.source == from }) {
			return check.Invalid("when", name+" is given twice; list its values in [brackets]")
		}
		c := condition{source: from}
		list, err := items("when", value)
		for _, item := range list {
			text, bad := scalar("when", item)
			if from.header == "Host" {
				text = route.Hostname(text)
			}
			c.wanted, err = append(c.wanted, text), cmp.Or(err, bad)
		}
		when = append(when, c)
		return err
	})
	return when, err
}
