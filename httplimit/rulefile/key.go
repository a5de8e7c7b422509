package rulefile

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/internal/match"
	"github.com/sluice/sluice/httplimit/internal/storekey"
)

var (
	// An HTTP token, less the signs that people mean as a wildcard, "or" or "and".
	tokenName = regexp.MustCompile("^[-#$%'.^_`~0-9A-Za-z]+$")
	queryName = regexp.MustCompile(`^[^,=&|*+?!]+$`)
)

// parseSource reads "header:NAME", "query:NAME" or "cookie:NAME".
func parseSource(text string) (_ match.Source, ok bool) {
	kind, name, _ := strings.Cut(text, ":")
	s := match.Source{Kind: match.Kind(strings.ToLower(strings.TrimSpace(kind))), Name: strings.TrimSpace(name)}
	switch s.Kind {
	case match.Query:
		return s, queryName.MatchString(s.Name)
	case match.Header:
		s.Name = http.CanonicalHeaderKey(s.Name)
		return s, tokenName.MatchString(s.Name)
	}
	return s, s.Kind == match.Cookie && tokenName.MatchString(s.Name)
}

// keyPart returns one part of a key, or "" for the client's address.
type keyPart = func(*http.Request) string

func parseKey(n *yaml.Node) (func(*http.Request) string, error) {
	var parts []keyPart
	err := eachItem("key", n, func(item *yaml.Node) error {
		part, err := parseKeyPart(item)
		parts = append(parts, part)
		return err
	})
	if len(parts) == 1 {
		return parts[0], err
	}
	return func(r *http.Request) string { return joinKey(parts, r) }, err
}

// parseKeyPart returns nil for "ip".
func parseKeyPart(n *yaml.Node) (keyPart, error) {
	text, err := scalar("key", n)
	if kind, name, ok := pair("key", n); ok { // "header: NAME"
		text, err = kind+":"+name, nil
	}
	switch from, ok := parseSource(text); {
	case err != nil:
		return nil, err
	case strings.EqualFold(text, "ip"):
		return nil, nil
	case strings.EqualFold(text, "global"):
		return func(*http.Request) string { return storekey.Global }, nil
	case ok:
		return from.Only, nil
	}
	return nil, badValue("key", text, "want ip, global, header:NAME, query:NAME or cookie:NAME, or a list of them in [brackets]")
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
			key = append(append(key, '@'), httplimit.ClientKey(r)...)
		}
		key = append(append(key, url.QueryEscape(value)...), ',')
	}
	return string(key[:len(key)-1])
}
