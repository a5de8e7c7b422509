package rulefile_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
	"github.com/sluice/sluice/httplimit/rulefile"
)

// site enforces rules behind a trusted proxy.
func site(t *testing.T, rules []httplimit.Rule) *httplimit.Middleware {
	m, err := httplimit.New(httplimit.Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}})
	require.NoError(t, err)
	t.Cleanup(m.Close)
	require.NoError(t, m.SetRules(rules))
	return m
}

// passes sends a request written as "GET /path|Name: value|Name: value".
func passes(m *httplimit.Middleware, text string) (passed bool) {
	lines := strings.Split(text, "|")
	m.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { passed = true })).ServeHTTP(httptest.NewRecorder(), request(lines[0], lines[1:]...))
	return passed
}

func TestAFileOfTheFirstReleaseMeansWhatItMeant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules, err := rulefile.Load("testdata/first-release.yaml")
		require.NoError(t, err)
		m, start := site(t, rules), time.Now()
		for i, c := range []struct {
			request string
			want    int
		}{
			{"POST /session", 2},
			{"GET /session", 9},
			{"GET /v2/x|X-Tier: Demo|X-Token: a", 9},
			{"GET http://files.example.org/reports/1?as=csv&team=a", 4},
			{"GET http://files.example.org/reports/1?as=csv&team=a", 4},
			{"GET http://files.example.org/reports/1?as=pdf", 9},
			{"GET /internal/x", 0},
		} {
			passed := 0
			for range 12 {
				if passes(m, fmt.Sprintf("%s|X-Forwarded-For: 198.51.100.%d", c.request, i)) {
					passed++
				}
			}
			assert.Equal(t, c.want, passed, c.request)
		}
		assert.Equal(t, 6*time.Second, time.Since(start), "six were held for a second each")
		assert.Equal(t, sluice.Stats{Admitted: 1, Refused: 36}, m.Stats()["everybody"])
	})
}

// Each sample is a condition, requests that meet it by every reading, those that
// meet it by some, and those that do not.
var samples = []struct {
	condition             string
	certain, possible, no []string
}{
	{"path: GET /healthz", []string{"GET /healthz", "HEAD /healthz?x"},
		[]string{"GET /Healthz", "GET /healthz/", "GET //healthz", "GET /%68ealthz", "GET /a/../healthz", "GET /healthz;x", "get /healthz", "GET /healthz/."},
		[]string{"POST /healthz", "GET /healthz/../admin", "GET /"}},
	{"path: [/static/, '/u/{id}/icon', '/{$}', /café]", []string{"GET /static/", "GET /static/a%20b/c.css", "GET /u/7/icon", "GET /", "GET /caf%C3%A9"},
		[]string{"GET /static", "GET /static/../admin", "GET /static/%2e%2e/admin", "GET /static/..;/admin", "GET /static/a%2F..%2F..%2Fadmin",
			"GET /static/%252e%252e/admin", `GET /static/..%5Cadmin`, "GET /static%2Fa", "GET /u/a%2Fb/icon", "GET /u/../icon"},
		[]string{"GET /admin", "GET /u/7"}},
	{`ip: [10.0.0.0/8, "2001:db8::/32", 198.51.100.7, "::ffff:203.0.113.0/120"]`,
		[]string{"GET /|X-Forwarded-For: 10.1.2.3", "GET /|X-Forwarded-For: 2001:db8::1", "GET /|X-Forwarded-For: 64:ff9b::198.51.100.7", "GET /|X-Forwarded-For: 203.0.113.9"}, nil,
		[]string{"GET /", "GET /|X-Forwarded-For: 10.1.2.3, 198.51.100.8", "GET /|X-Real-Ip: 10.1.2.3", "GET /|X-Forwarded-For: 64:ff9b::10.1.2.3"}},
	{"header:X-Plan: [pro, team]", []string{"GET /|X-Plan: PRO", "GET /|X-Plan: pro|X-Plan: team"},
		[]string{"GET /|X-Plan: free|X-Plan: pro"}, []string{"GET /", "GET /|X-Plan: ", "GET /|X-Plan: pro;x"}},
	{"header:Content-Type: application/json", []string{"POST /|Content-Type: application/json; charset=utf-8", "POST /|Content-Type: Application/JSON ;a=b"},
		[]string{"POST /|Content-Type: application/json, text/xml"}, []string{"POST /|Content-Type: application/jsonp", "POST /|Content-Type: text/xml; a=application/json"}},
	{"header:Content-Type: text/csv; charset=utf-8", []string{`POST /|Content-Type: text/csv;charset="UTF-8"`}, nil, []string{"POST /|Content-Type: text/csv"}},
	{`header:Accept: ["*/*", text/csv]`, []string{"GET /|Accept: */*"}, []string{"GET /|Accept: text/html, text/csv;q=0.9"}, []string{"GET /|Accept: text/html"}},
	{"query:format: [pdf, 100%]", []string{"GET /?format=%70df&ids=1;2"},
		[]string{"GET /?x=1;format=pdf", "GET /?format=pdf&x=;format=csv", "GET /?format=%3100%", "GET /?format=pdf#x", "GET /?x=#&format=pdf"}, []string{"GET /?xformat=pdf", "GET /?format=%zz"}},
	{`query:ids: {literal: "1,2"}`, []string{"GET /?ids=1,2"}, nil, []string{"GET /?ids=1"}},
	{"cookie:beta: on", []string{"GET /|Cookie: a=b; beta=on"}, []string{"GET /|Cookie: beta=off; beta=on"}, []string{"GET /|Cookie: Beta=on"}},
	{"path: /api/, header:Host: a.example", []string{"GET http://a.example/api/x"}, []string{"GET http://a.example/API/x"}, []string{"GET http://a.example/", "GET /api/x"}},
}

func TestInDoubtARuleApplies(t *testing.T) {
	for _, s := range samples {
		for form, lifts := range map[string]bool{
			"rules: [{name: r, rate: 0/s, when: {%s}}]":                             false,
			"rules: [{name: r, rate: 0/s, unless: {%s}}]":                           true,
			"rules: [{name: r, rate: 0/s}]\nexempt: [{path: /other}, {%s}]":         true,
			"rules: [{name: r, rate: 0/s, match: /, unless: [{%s}, {query:z: 1}]}]": true,
		} {
			text := fmt.Sprintf(form, s.condition)
			rules, err := load(t, text)
			require.NoError(t, err, text)
			m := site(t, rules)
			for _, r := range s.certain {
				assert.Equal(t, lifts, passes(m, r), "%s: %s", text, r)
			}
			for _, r := range s.possible {
				assert.False(t, passes(m, r), "%s: %s", text, r)
			}
			for _, r := range s.no {
				assert.Equal(t, !lifts, passes(m, r), "%s: %s", text, r)
			}
		}
	}
}

func TestAProgramMayChangeALoadedRule(t *testing.T) {
	rules, err := load(t, "rules: [{name: a, rate: 0/s, when: {query:a: 1}}, {name: b, rate: 0/s, when: {query:b: 1}}]")
	require.NoError(t, err)
	rules[0].Match = func(r *http.Request) bool { return r.URL.Path == "/mine" }
	rules[1].Pattern = "/narrow"
	m := site(t, rules)
	for r, want := range map[string]bool{"GET /mine": false, "GET /?a=1": true, "GET /?b=1": true, "GET /narrow": true, "GET /narrow?b=1": false} {
		assert.Equal(t, want, passes(m, r), r)
	}
}

func TestACookieIsAKey(t *testing.T) {
	passes := enforce(t, "key: cookie:sid")
	assert.True(t, passes("GET /", "Cookie: sid=a"))
	assert.False(t, passes("GET /", `Cookie: x=1; sid="a"`))
	assert.True(t, passes("GET /", "Cookie: sid=b"))
	assert.True(t, passes("GET /"))
	assert.False(t, passes("GET /", "Cookie: sid=c; sid=d"), "by address")
}

func TestCountTakesStatusesAndClasses(t *testing.T) {
	rules, err := load(t, named("a")+"  count: [401, 5XX]")
	require.NoError(t, err)
	for status, want := range map[int]bool{200: false, 400: false, 401: true, 499: false, 500: true, 599: true} {
		assert.Equal(t, want, rules[0].Count(status), status)
	}
}

func TestARuleThatWouldLimitNothingIsAnErrorWithTheWayToWriteIt(t *testing.T) {
	for advice, fields := range map[string][]string{
		"leave the method out":      {"match: ANY /c", `match: "* /d"`, "match: all /c", "when: {path: ANY /c}"},
		`\[POST /a, PUT /`:          {"match: POST|PUT /b", "match: GET,POST /b", "match: GET POST /b", "match: /a,/b", "match: GET/POST /b"},
		"write POST":                {"match: PSOT /e", "match: POS /e", "match: POSTS /e", "match: PPST /e"},
		"write DELETE":              {"match: DEL /e", "match: delte /e"},
		`write \{name\}`:            {"match: /u/<id>", "match: /u/[0-9]+", "match: /login$", "match: ^/login", `match: /u/\d+`, "match: /(a|b)", "match: /u/.+", "match: /u/%s", "unless: {path: /u/*}"},
		`write \[free, trial\]`:     {"when:\n    header:A: free, trial", "when: {header:A: free|trial}", "unless: {query:a: free or trial}"},
		"compared whole":            {`when: {header:A: "*bot*"}`, `when: {header:A: "*"}`, "when: {header:A: ^bot}", `when: {header:A: "${PLAN}"}`, "when: {header:A: ==free}", `when: {query:n: ">100"}`, "when: {header:Accept: image/*}"},
		"use unless":                {`when: {header:A: "!pro"}`, "when: {header:A: ! pro}", "when:\n    header:A: !pro", "when: {header:A: [é, ! pro]}", "when: {header:A: ! [a]}", "when: {header:A: not pro}", `when: {header:A: "!= pro"}`, "match: ! /a"},
		`\[brackets\]`:              {"when: {header:A: free, trial}", "when: {ip: 10.0.0.*}", "count: 401, 403", "count: 600", "count: 100", "key: header:X-*", "key: query:a+ip"},
		"by its whole name":         {"match: POST:/login", "match: .example.com/", "match: bücher.example/", "match: a.com,b.com/", "match: “/a”"},
		"whole name of one host":    {"when: {header:host: https://a.com}", "unless: {header:Host: .a.com}"},
		`write "unless`:             {"match: not /a"},
		"leave out the scheme":      {"match: WS /chat"},
		`write "ip: 10.0.0.0/8"`:    {"when: {header:X-Real-IP: 10.0.0.0/8}"},
		`write "a@b c"`:             {"when: {query:to: a%40b+c}"},
		"nothing would be limited":  {"unless: {}", "unless: {path: /}"},
		`want conditions, as in "p`: {"unless: /healthz"},
	} {
		for _, field := range fields {
			_, err := load(t, named("a")+"  "+field)
			require.ErrorIs(t, err, sluice.ErrInvalid, field)
			assert.Regexp(t, fmt.Sprintf("line %d: .*%s", 4+strings.Count(field, "\n"), advice), err.Error())
		}
	}
	_, err := load(t, named("a")+"exempt:\n  path: /a\n  ip: 10.0.0.1")
	assert.ErrorContains(t, err, `each exemption starting with "- "`)
}

func TestWhatOnlyLooksLikeAMistakeLoads(t *testing.T) {
	for _, field := range []string{
		"match: PROPFIND /dav/", "match: PURGE /", "match: M-SEARCH /", "match: /odata/$metadata", "match: /Items(1)", "match: /c++", "match: /a%24", `match: "[::1]/a"`,
		"match: /f/{rest...}", "when: {header:A: !!str 5}", "when: {header:A: hi!} # ! no tag", "when: {'query:page[size]': 1}",
		`when: {header:User-Agent: "Mozilla/5.0 (KHTML, like Gecko)"}`, "count: 4xx\nexempt:",
		"match: my_api:8080/", "match: xn--bcher-kva.example./", "when: {query:off: [100%, a+b, {literal: '%40'}]}", "when: {header:A: dG9rZW4==}",
	} {
		_, err := load(t, named("a")+"  "+field)
		assert.NoError(t, err, field)
	}
}

func TestAFragmentMakesNoNewKey(t *testing.T) {
	passes := enforce(t, "key: query:k")
	assert.True(t, passes("GET /?k=a#1"))
	assert.False(t, passes("GET /?k=a#2"), "by address")
	assert.True(t, passes("GET /?k=a%232"))
}
