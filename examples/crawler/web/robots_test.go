package web

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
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
		{"an escaped star is a star", all + "Disallow: /file-%2A.html\nDisallow: /a%24", "/file-x.html /a", "/file-*.html /file-%2A.html /a$ /a%24b"},
		{"a dollar inside a rule", all + "Disallow: /a$b", "/a", "/a$b /a%24b"},
		{"a URL in the query", all + "Disallow: /a?u=https://b.c\nDisallow: /b?u=x%3A%2F", "/a?u=https", "/a?u=https://b.c /a?u=https%3A%2F%2Fb.c /b?u=x:/"},
		{"a slash after a star", all + "Disallow: /*u=x:/\nDisallow: /*v=%2F", "/?u=x", "/u=x:/ /?u=x:/ /?u=x%3A%2F /v=%2F /?v=/"},
		{"brackets", all + "Disallow: /*?f[\nDisallow: /%5Bx", "/a?f", "/a?f[0] /a?f%5B0%5D /[x"},
		{"an escaped question mark starts no query", all + "Disallow: /*?", "/why%3F", "/why?"},
		{"escaping does not lengthen a rule", all + "Allow: /*=,\nDisallow: /abcde", "", "/abcde=,"},
		{"Crawl-delay ends no group", "User-agent: sluice-crawler\nCrawl-delay: 1\nUser-agent: other\nDisallow: /p", "/", "/p"},
		{"no colon", "user-agent *\ndisallow /p\nDisallow\t/a:b\nallow /p/q", "/ /p/q", "/p /a:b"},
		{"misspelled", "User agent: *\nDissallow: /a\nDisalow: /b\nDisallowed: /c", "/c", "/a /b"},
		{"UTF-16", utf16(unicode.LittleEndian, unicode.UseBOM, all+"Disallow: /é"), "/", "/%C3%A9"},
		{"UTF-16, big-endian", utf16(unicode.BigEndian, unicode.UseBOM, all+"Disallow: /p"), "/", "/p"},
		{"Latin-1", all + "Disallow: /caf\xe9/", "/caf", "/caf%C3%A9/ /caf%E9/"},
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
			r, err := ReadRobots(strings.NewReader(tc.text), testAgent)
			require.NoError(t, err)
			for path := range strings.FieldsSeq(tc.allowed) {
				assert.True(t, r.Allows(path), path)
			}
			for path := range strings.FieldsSeq(tc.forbidden) {
				assert.False(t, r.Allows(path), path)
			}
		})
	}
}

func TestCrawlDelayValues(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.025": 25 * time.Millisecond, "1e999": 1e9 * time.Second,
		"0,5": time.Second / 2, "10 Seconds": 10 * time.Second, "3s": 3 * time.Second,
		"0": 0, "-1": 0, "NaN": 0, "soon": 0,
	} {
		assert.Equal(t, want, parseRobots("User-agent: *\nCrawl-delay: "+text, testAgent).Delay, text)
	}
}

func TestCrawlDelayIsForTheAgentsRightAboveIt(t *testing.T) {
	const text = "User-agent: a\nCrawl-delay: 1\nUser-agent: b\nUser-agent: c\nCrawl-delay: 2\nUser-agent: *\nDisallow: /p\nCrawl-delay: 3"
	for agent, seconds := range map[string]time.Duration{"a": 1, "b": 2, "c": 2, "d": 3} {
		assert.Equal(t, seconds*time.Second, parseRobots(text, agent).Delay, agent)
	}
}

func TestUnreadableRobotsIsAnError(t *testing.T) {
	_, err := ReadRobots(strings.NewReader(utf16(unicode.LittleEndian, unicode.IgnoreBOM, "User-agent: *\nDisallow: /")), testAgent)
	assert.ErrorIs(t, err, ErrNotText)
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
		require.GreaterOrEqual(t, r.Delay, time.Duration(0))
		require.Equal(t, r, parseRobots(strings.ReplaceAll(text, "\n", "\r\n"), testAgent))
		path = matchForm(path, "")
		require.Equal(t, path, matchForm(path, ""))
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
