package match

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func matches(p Pattern, r *http.Request) bool {
	var index tree
	index.add(p, 0)
	return index.matches(r)
}

var patterns = []struct{ pattern, yes, no string }{
	{"post  /login", "POST /login|post /LOGIN|POST /login/|POST //login|POST /x/../login|POST /%6Cogin|POST /login;a=b|POST /x%5C..%5Clogin|POST /x/..;/login", "GET /login|POST /logins|POST /login/x|POST /"},
	{"GET /a", "GET /a|HEAD /a", "POST /a"},
	{"/", "GET /|PUT /a/b|OPTIONS *|CONNECT example.com:443", ""},
	{"/{$}", "GET /|GET /a/..", "GET /a"},
	{"/api/", "GET /api|GET /api/|GET /api/a/b|GET /api/../x|GET /api%2Fx", "GET /apis|GET /"},
	{"/api/{rest...}", "GET /api/|GET /api/a/b", "GET /x/api/"},
	{"/users/{id}/posts", "GET /users/7/posts|GET /users/a%2Fb/posts|GET /x/../users/a%2Fb/posts|GET /users/%2e%2e/posts|GET /users/;/posts", "GET /users/posts|GET /users/a/b/posts"},
	{"/caf%C3%A9", "GET /café|GET /CAF%C3%89", "GET /cafe"},
	{"API.example.com/", "GET http://api.example.com/x|GET http://Api.Example.com.:8080/", "GET http://example.com/"},
	{"api./v1", "GET http://api/v1", "GET /api/v1"},
}

func TestMatch(t *testing.T) {
	for _, c := range patterns {
		p, err := ParsePattern(c.pattern)
		require.NoError(t, err)
		for want, lines := range map[bool]string{true: c.yes, false: c.no} {
			for line := range strings.SplitSeq(lines, "|") {
				if method, target, ok := strings.Cut(line, " "); ok {
					assert.Equal(t, want, matches(p, httptest.NewRequest(method, target, nil)), "%s: %s", c.pattern, line)
				}
			}
		}
	}
}

func TestPatternsThatCouldNeverMatchAreRefused(t *testing.T) {
	for pattern, why := range map[string]string{
		"login":                "missing /",
		"/a/{b":                "bad wildcard",
		"GET,POST /a":          "invalid method",
		"GET /a /b":            "one path",
		"api/login":            "start the path with /",
		"/api/*":               "not a wildcard",
		"/users/:id":           "not a wildcard",
		"/search?q=x":          "query",
		"https://example.com/": "scheme",
		"/a/../b":              "clean",
	} {
		_, err := ParsePattern(pattern)
		assert.ErrorContains(t, err, why, pattern)
	}
}

func FuzzWhateverAServeMuxRoutesMatches(f *testing.F) {
	for _, c := range patterns {
		for line := range strings.SplitSeq(c.yes, "|") {
			f.Add(c.pattern, line)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, line string) {
		p, badPattern := ParsePattern(pattern)
		method, target, _ := strings.Cut(line, " ")
		u, badTarget := url.ParseRequestURI(target)
		if badPattern != nil || badTarget != nil {
			return
		}
		r := &http.Request{Method: method, URL: u, Host: u.Host, Header: http.Header{}}
		matched, mux := matches(p, r), http.NewServeMux()
		mux.HandleFunc(strings.Join(strings.Fields(pattern), " "), func(http.ResponseWriter, *http.Request) { assert.True(t, matched) })
		mux.ServeHTTP(httptest.NewRecorder(), r)
	})
}
