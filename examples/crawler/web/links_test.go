package web

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/text/encoding/unicode"
)

func TestLinksAreFoundAndSpelledOneWay(t *testing.T) {
	for text, want := range map[string]string{
		`<a href="x"><A HREF=../y#z><a href="#top">`:                "http://a.test/dir/x http://a.test/y http://a.test/dir/page",
		`<area href=/a><iframe src=/b></iframe><img src=/c>`:        "http://a.test/a http://a.test/b",
		`<base href="/b/"><base href="/c/"><a href=x>`:              "http://a.test/b/x",
		`<a href="HTTP://me:pw@A.Test:80"><a href="//b.test:443">`:  "http://a.test/ http://b.test:443/",
		`<a href="https://[::1]:443/a/../b">`:                       "https://[::1]/b",
		`<a href="/s?q=a b&amp;r=é"><a href="/100%">`:               "http://a.test/s?q=a%20b&r=%C3%A9 http://a.test/100%25",
		"<a href=' /%7eu/a\n%2fb '>":                                "http://a.test/~u/a%2Fb",
		`<a href="mailto:me@a.test"><a href="javascript:go()"><a>`:  "",
		`<!-- <a href=/a> --><script>w("<a href=/b>")</script>`:     "",
		`<a href="/` + strings.Repeat("x", maxURL) + `"><a href=/>`: "http://a.test/",
	} {
		assert.Equal(t, want, linksOf(text, "Content-Type: text/html; charset=utf-8"), text)
	}
}

// linksOf returns the links of a page at http://a.test/dir/page with the given header lines.
func linksOf(body string, headerLines ...string) string {
	header := http.Header{}
	for _, line := range headerLines {
		name, value, _ := strings.Cut(line, ": ")
		header.Add(name, value)
	}
	var got []string
	for _, u := range FindLinks(&url.URL{Scheme: "http", Host: "a.test", Path: "/dir/page"}, header, []byte(body), testAgent) {
		got = append(got, u.String())
	}
	return strings.Join(got, " ")
}

func utf16(order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, bom).NewEncoder().String(text)
	return encoded
}

func TestReferencesAreReadAsABrowserReadsThem(t *testing.T) {
	for ref, want := range map[string]string{
		`10:30.html`:    "http://a.test/dir/10:30.html",
		`a_b:c?d:e`:     "http://a.test/dir/a_b:c?d:e",
		`\d\a?\`:        "http://a.test/d/a?%5C",
		`..\x`:          "http://a.test/x",
		`\\b.test\x`:    "http://b.test/x",
		`///b.test`:     "http://b.test/",
		`http:x`:        "http://a.test/dir/x",
		`http:/x`:       "http://a.test/x",
		`https:b.test`:  "https://b.test/",
		`?q`:            "http://a.test/dir/page?q",
		`/a/%2e%2E/b`:   "http://a.test/b",
		"ht\ntp://b/\f": "http://b/",
		`tel:555`:       "",
	} {
		assert.Equal(t, want, linksOf(`<a href="`+ref+`">`), ref)
	}
}

func TestPagesAreDecodedAsABrowserDecodesThem(t *testing.T) {
	const (
		html     = "Content-Type: text/html"
		page     = `<a href="/é?é">`
		latin1   = "<a href='/\xe9?\xe9'>"
		asUTF8   = "http://a.test/%C3%A9?%C3%A9"
		asLatin1 = "http://a.test/%C3%A9?%E9"
	)
	for _, tc := range []struct{ name, header, body, want string }{
		{"Latin-1 by the header", html + "; charset=ISO-8859-1", latin1, asLatin1},
		{"Latin-1 by a meta tag", html, "<meta charset=latin1>" + latin1, asLatin1},
		{"Latin-1 by default", html, latin1, asLatin1},
		{"a character that Latin-1 lacks", html, "<a href='?&#8594;'>", "http://a.test/dir/page?%26%238594%3B"},
		{"Shift JIS", html + "; charset=shift_jis", "<a href='/\x83\x5c'>", "http://a.test/%E3%82%BD"},
		{"UTF-8, undeclared", html, page, asUTF8},
		{"UTF-16 by the header", html + "; charset=utf-16be", utf16(unicode.BigEndian, unicode.IgnoreBOM, page), asUTF8},
		{"a byte-order mark beats the header", html + "; charset=utf-8", utf16(unicode.LittleEndian, unicode.UseBOM, page), asUTF8},
		{"XHTML is UTF-8", "Content-Type: " + xhtml, strings.Repeat(" ", 2000) + page, asUTF8},
		{"XHTML by its declaration", "Content-Type: " + xhtml, "<?xml version='1.0' encoding='KOI8-R'?><a href='/\xd1'>", "http://a.test/%D1%8F"},
		{"empty", html, "", ""},
	} {
		assert.Equal(t, tc.want, linksOf(tc.body, tc.header), tc.name)
	}
}

func TestMarkupIsReadAsABrowserReadsIt(t *testing.T) {
	const link, found = `<a href="/x">`, "http://a.test/x"
	for _, tc := range []struct{ kind, body, want string }{
		{xhtml, `<title/><script src="s.js"/>` + link, found},
		{xhtml, `<![CDATA[ > <a href="/no"> ]]>` + link, found},
		{"text/html", `<script src="s.js"/><a href="/no"></script>` + link, found},
		{"text/html", `<svg><title/><style/></svg>` + link, found},
		{"text/html", `<svg><svg></svg><title/></svg><svg/><script/>` + link, ""},
		{"text/html", `<svg><a xlink:href="/x"></a></svg>`, found},
		{"text/html", `<noscript>` + link + `</noscript>`, found},
		{"text/html", `<a href="/x" href="/no">`, found},
		{"text/html", `<a href="x"><base href="/">`, found},
		{"text/html", strings.Repeat("<div>", 1000) + link, found},
	} {
		assert.Equal(t, tc.want, linksOf(tc.body, "Content-Type: "+tc.kind), "%.80s", tc.body)
	}
}

func TestNofollowIsObeyed(t *testing.T) {
	const link = `<a href="/x">`
	for body, followed := range map[string]bool{
		`<a rel="noopener NoFollow" href="/x">`:                       false,
		`<area href="/x" rel=nofollow>`:                               false,
		`<a rel=nofollow href="/x">` + link:                           true,
		`<a rel=noopener href="/x">`:                                  true,
		link + `<META NAME=Robots CONTENT="NOINDEX,NOFOLLOW">`:        false,
		link + `<meta name=sluice-crawler content=none>`:              false,
		link + `<meta name=otherbot content=nofollow>`:                true,
		link + `<meta name=robots content="noindex, follow">`:         true,
		link + `<meta name=robots content="max-image-preview: none">`: true,
	} {
		assert.Equal(t, followed, linksOf(body) != "", body)
	}
	for value, followed := range map[string]bool{
		"noindex, nofollow":           false,
		"None":                        false,
		"otherbot: noindex, nofollow": true,
		"otherbot: none, Sluice-Crawler: nofollow":                    false,
		"unavailable_after: Friday, 25-Jun-10 15:00:00 PST, nofollow": false,
	} {
		assert.Equal(t, followed, linksOf(link, "X-Robots-Tag: noarchive", "X-Robots-Tag: "+value) != "", value)
	}
}
