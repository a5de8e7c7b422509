package rulefile_test

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit"
)

const clean = `rules:
  - name: login
    match: POST /login
    key: header:X-User
    rate: 3/min
  - name: api
    when: {header:X-Plan: free}
    rate: 10/s
    burst: 20
    max_wait: 2s
    shadow: true
  - name: monthly
    match: POST /login
    rate: 10000/month
  - name: daily
    match: POST /login
    rate: 200/day
    zone: America/Los_Angeles
`

const typed = `# Limits
---
Rules:
- Name:   "login"   # people
  MATCH: post   /Login
  key: {Header: x-user}
  rate: 3 per Minute
  algorithm: Sliding Window
  shadow: no

- name: api
  when:
    'header: x-plan': [FREE]
  key: IP
  rate: ' 10 / Sec '
  burst: "20"
  max-wait: 2 seconds
  shadow: Yes
- {name: monthly, match: POST /login, rate: 10k per Month, algorithm: fixed window}
- Zone: america/los angeles
  name: daily
  match: POST /login
  rate: 200 a day
---
`

func request(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func TestFilesAsPeopleSaveThemLoadTheSame(t *testing.T) {
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean)))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"clean":           clean,
		"typed":           typed,
		"CRLF":            strings.ReplaceAll(typed, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + clean,
		"UTF-16":          string(wide),
		"no last newline": strings.TrimSpace(clean),
		"alias":           strings.NewReplacer("name: login", "name: &n login", "free", "[free, *n]").Replace(clean),
	} {
		rules, err := load(t, text)
		require.NoError(t, err, name)
		var got []string
		probe := request("POST /login", "X-User: ann", "X-Plan: free")
		for _, r := range rules {
			got = append(got, fmt.Sprintf("%s %v %v %v", r.Name, r.Limit, r.MaxWait, r.Shadow))
			assert.True(t, r.Match(probe), name)
			assert.False(t, r.Match(request("GET /login")), name)
		}
		assert.Equal(t, []string{
			"login {sliding-window 3/min 0 } 0s false",
			"api {token-bucket 10/s 20 } 2s true",
			"monthly {fixed-window 10000/month 0 } 0s false",
			"daily {fixed-window 200/day 0 America/Los_Angeles} 0s false",
		}, got, name)
		assert.Equal(t, "ann", rules[0].Key(probe), name)
		assert.Nil(t, rules[1].Key, name)
	}
}

var broken = map[string]string{
	"":                                    "it is empty",
	"# nothing\n---\n":                    "it is empty",
	"rules:\n":                            "line 1: .*want a list",
	"{}":                                  "line 1: .*want a list",
	"- name: a":                           "line 1: .*want fields",
	"rule: []":                            `line 1: .*"rule": unknown`,
	"rules: []\nrules: []":                "line 2: .*given twice",
	"rules: []\n---\nrules: []":           "line 3: .*second YAML document",
	"rules:\n\t- name: a":                 "line 2: .*YAML.*a tab",
	"rules:\n- name:\u00a0a\n  rate: 1/s": "line 2 has .*no-break space",
	"exempt:\n- path:\u00a0/a":            "line 2 has .*no-break space",
	"rules:\n- rate: 1/s":                 "line 2: .*no name",
	"rules:\n- name: a":                   "line 2: .*no rate",
	"rules:\n- name: a\n  rate: 5":        `line 3: .*rate "5"`,
	"rules: &a [*a]":                      "line 1: ",
	named("a") + "- {name: a, rate: 2/s}": "line 4: .*on line 2",
	named("a") + "  brust: 5":             `line 4: .*"brust": unknown`,
	named("a") + "  Rate: 2/s":            "line 4: .*given twice",
	named("a") + "  match:":               "line 4: .*match: the value is missing",
	named("a") + "  match: [/a, /b]":      "line 4: .*single value",
	named("a") + "  match: /api/*":        "line 4: .*not a wildcard",
	named("a") + "  burst: 1.5":           "line 4: .*burst",
	named("a") + "  burst: 0":             "line 4: .*burst",
	named("a") + "  max_wait: 2":          "line 4: .*a number and a unit",
	named("a") + "  max_wait: -2s":        "line 4: .*a number and a unit",
	named("a") + "  zone: Europe/Berln":   `line 4: .*zone: "Europe/Berln" is not among`,
	named("a") + "  zone: Local":          "line 4: .*one machine to the next",
	named("a") + "  zone:":                "line 4: .*zone: the value is missing",
	named("a") + "  zone: UTC":            "line 2: .*by the day, week or month",
	named("a") + "  shadow: maybe":        "line 4: .*true or false",
	named("a") + "  key: []":              "line 4: .*1 to 64 items",
	named("a") + "  key:\n  - ip\n  - x":  `line 6: .*key "x"`,
	named("a") + "  key: query:a, ip":     "line 4: .*brackets",
	named("a") + "  key: header:A B":      "line 4: .*header:NAME",
	named("a") + "  when: {plan: free}":   `line 4: .*when "plan"`,
	named("a") + "  when: {query:a}":      "line 4: .*missing",
	named("a") + "  algorithm: leaky":     "line 4: .*want token-bucket",

	named("a") + "  when: {header:A: x, 'header: a': y}": "line 4: .*given twice",
	named("a") + "  algorithm: token-bucket":             "line 2: .*Burst",
	named("a") + "  algorithm: sliding-log\n  burst: 2":  "line 2: .*takes none",
	named(strings.Repeat("x", 513)):                      "line 2: .*over 512 bytes",
	strings.Repeat("[", 20_000):                          "YAML.*depth",
}

func TestABrokenFileIsReportedWithItsLineAndCause(t *testing.T) {
	for text, want := range broken {
		_, err := load(t, text)
		require.ErrorIs(t, err, sluice.ErrInvalid, "%.80s", text)
		assert.Regexp(t, `rules.yaml: .*`+want, err.Error())
	}
}

func TestAliasesCannotMultiplyAFile(t *testing.T) {
	text := "rules:\n- {name: a, rate: 1/s, when: &w {query:a: [" + strings.Repeat(strings.Repeat("x", 500)+",", 64) + "]}}\n"
	_, err := load(t, text+strings.Repeat("- {when: *w}\n", 100))
	assert.ErrorContains(t, err, "aliases")
}

// enforce loads one rule of 1/hour, and returns whether a request passes it.
func enforce(t *testing.T, fields string) func(line string, headers ...string) bool {
	rules, err := load(t, "rules: [{name: r, rate: 1/hour, "+fields+"}]")
	require.NoError(t, err)
	m := site(t, rules)
	return func(line string, headers ...string) bool {
		return passes(m, strings.Join(append([]string{line}, headers...), "|"))
	}
}

func TestJoinedKeysDoNotCollide(t *testing.T) {
	passes := enforce(t, "key: [header:A, header:B]")
	for _, want := range []bool{true, false} {
		for _, k := range [][2]string{{"aa", "b"}, {"a", "ab"}, {"a:b", "c"}, {"a", "b:c"}, {"a,b", "c"}, {"a", "b,c"}, {"a", ""}, {"", "a"}, {"a", "@192.0.2.1"}} {
			assert.Equal(t, want, passes("GET /", "A: "+k[0], "B: "+k[1]), k)
		}
	}
}

func TestTheAddressInAListIsTheClients(t *testing.T) {
	passes := enforce(t, "key: [ip, query:user]")
	assert.True(t, passes("GET /?user=a", "X-Forwarded-For: 2001:db8::1"))
	assert.False(t, passes("GET /?user=%61", "X-Forwarded-For: 2001:db8::2"))
	assert.True(t, passes("GET /?user=a", "X-Forwarded-For: 198.51.100.1"))
}

func TestAMissingOrAmbiguousKeyCountsAgainstTheAddress(t *testing.T) {
	passes := enforce(t, "key: query:k")
	assert.True(t, passes("GET /?k=real"))
	assert.False(t, passes("GET /?k=real&k=real"))
	assert.True(t, passes("GET /"))
	for _, query := range []string{"", "k=", "k=1&k=real", "k=real&k=2"} {
		assert.False(t, passes("GET /?"+query), query)
	}
}

func TestGlobalAndHostKeys(t *testing.T) {
	passes := enforce(t, "key: global")
	assert.True(t, passes("GET /", "X-Forwarded-For: 198.51.100.1"))
	assert.False(t, passes("GET /", "X-Forwarded-For: 198.51.100.2"))

	passes = enforce(t, "key: header:host")
	assert.True(t, passes("GET http://a.example/"))
	assert.False(t, passes("GET http://A.example:80/"))
	assert.True(t, passes("GET http://b.example/"))
}

func TestWhenNeedsEveryConditionAndAnyValue(t *testing.T) {
	passes := enforce(t, "match: /api/, when: {header:Plan: [free, trial], query:v: 1}")
	assert.True(t, passes("GET /api/?v=1", "Plan: free"))
	assert.False(t, passes("GET //API/x?v=1", "Plan: paid", "Plan: Trial"))
	assert.True(t, passes("GET /api/?v=2", "Plan: free"))
	assert.True(t, passes("GET /api/?v=1", "Plan: paid"))
	assert.True(t, passes("GET /?v=1", "Plan: free"))
}

func TestAHostInWhenIsReadAsTheRequestsIs(t *testing.T) {
	passes := enforce(t, "when: {header:Host: 'A.example:8080'}")
	assert.True(t, passes("GET http://a.example:8080/"))
	assert.False(t, passes("GET http://a.example./"))
	assert.True(t, passes("GET http://b.example:8080/"))
}

func FuzzWhatLoadsCanBeEnforced(f *testing.F) {
	f.Add(clean)
	f.Add(typed)
	f.Add("rules: []")
	for _, s := range samples {
		f.Add("exempt: [{" + s.condition + "}]\n" + named("a") + "  count: 4xx\n  when: {" + s.condition + "}")
	}
	for text := range broken {
		f.Add(text[:min(len(text), 200)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := load(t, text)
		if err != nil {
			require.ErrorIs(t, err, sluice.ErrInvalid)
			return
		}
		m, err := httplimit.New(httplimit.Config{})
		require.NoError(t, err)
		defer m.Close()
		require.NoError(t, m.SetRules(rules))
		w := httptest.NewRecorder()
		m.Wrap(http.NotFoundHandler()).ServeHTTP(w, request("POST /login", "X-Plan: free"))
		assert.Contains(t, []int{http.StatusNotFound, http.StatusTooManyRequests}, w.Code)
	})
}
