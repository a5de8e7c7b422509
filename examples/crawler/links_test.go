package main

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLinksAreFoundAndSpelledOneWay(t *testing.T) {
	page := &url.URL{Scheme: "http", Host: "a.test", Path: "/dir/page"}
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
		var got []string
		require.NoError(t, eachLink(page, strings.NewReader(text), func(u *url.URL) error {
			got = append(got, u.String())
			return nil
		}))
		assert.Equal(t, want, strings.Join(got, " "), text)
	}
}
