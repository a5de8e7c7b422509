package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testAgent = "sluice-crawler/1.0"

func TestRobotsRules(t *testing.T) {
	const all = "User-agent: *\n"
	for _, tc := range []struct{ name, text, allowed, forbidden string }{
		{"empty file", "", "/ /a", ""},
		{"empty rule", all + "Disallow:", "/ /a", ""},
		{"prefix", all + "Disallow: /a", "/ /A /b/a", "/a /ab /a/b /a?x"},
		{"longest wins", all + "Allow: /a/b\nDisallow: /a\nDisallow: /a/b/c", "/a/b", "/a /a/b/c"},
		{"allow wins a tie", all + "Disallow: /a\nAllow: /a\nAllow: /b\nDisallow: /b", "/a /b", ""},
		{"wildcards", all + "Disallow: /*.pdf$\nDisallow: /*?s=\nDisallow: /x$", "/a.pdf?v /xy", "/a.pdf.pdf /a?s=1 /x"},
		{"escapes", all + "Disallow: /é\nDisallow: /%7eu\nDisallow: /a%2fb", "/a/b", "/%C3%A9 /~u /a%2Fb"},
		{"our group replaces the general one", all + "Disallow: /\nUser-agent: Sluice-Crawler/2\nDisallow: /a", "/b", "/a"},
		{"our group is empty", all + "Disallow: /\nUser-agent: sluice-crawler", "/", ""},
		{"groups of others", "User-agent: sluice\nUser-agent:\nDisallow: /", "/", ""},
		{"shared group", all + "\nSitemap: /s\nUser-agent: other\nDisallow: /a", "/", "/a"},
		{"groups merge", all + "Disallow: /a\nUser-agent: b\nDisallow: /b\n" + all + "Disallow: /c", "/b", "/a /c"},
		{"rule before any group", "Disallow: /\n" + all, "/", ""},
		{"as people save it", "\ufeffUSER-AGENT : * # all\r\n\tdisallow:/a  # no\rDisallow: /b\r\n", "/", "/a /b"},
		{"long file", all + strings.Repeat("#\n", 250<<10) + "Disallow: /a", "/", "/a"},
		{"rule cut by the cap", all + strings.Repeat("\n", maxRobots-len(all+"Disallow: /")) + "Disallow: /a", "/", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := parseRobots(tc.text, testAgent)
			for path := range strings.FieldsSeq(tc.allowed) {
				assert.True(t, r.allows(path), path)
			}
			for path := range strings.FieldsSeq(tc.forbidden) {
				assert.False(t, r.allows(path), path)
			}
		})
	}
}

func TestCrawlDelayValues(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.025": 25 * time.Millisecond, "1e999": 1e9 * time.Second,
		"0": 0, "-1": 0, "NaN": 0, "soon": 0,
	} {
		assert.Equal(t, want, parseRobots("User-agent: *\nCrawl-delay: "+text, testAgent).delay, text)
	}
}

// FuzzRobots checks every rule parsed against a regular expression, and that
// line ends make no difference.
func FuzzRobots(f *testing.F) {
	f.Add("User-agent: *\nDisallow: /*a*b$\nAllow: /%7e\nCrawl-delay: 0.5", "/aab")
	f.Add("user-agent: sluice-crawler\rdisallow: /a$b**\rallow: *$", "/a$b")
	f.Fuzz(func(t *testing.T, text, path string) {
		if len(text) > 4096 {
			t.Skip()
		}
		r := parseRobots(text, testAgent)
		require.GreaterOrEqual(t, r.delay, time.Duration(0))
		require.Equal(t, r, parseRobots(strings.ReplaceAll(text, "\n", "\r\n"), testAgent))
		path = normalEscapes(path)
		require.Equal(t, path, normalEscapes(path))
		for _, rule := range r.rules {
			pattern, toEnd := strings.CutSuffix(rule.pattern, "$")
			pattern = "^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")
			if toEnd {
				pattern += "$"
			}
			require.Equal(t, regexp.MustCompile(pattern).MatchString(path), matches(rule.pattern, path), rule.pattern)
		}
	})
}
