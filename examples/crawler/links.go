package main

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/html"
)

const maxURL = 2048 // bytes

// eachLink calls visit with every http and https link of an HTML page, and
// returns the first error from visit or from reading.
func eachLink(page *url.URL, body io.Reader, visit func(*url.URL) error) error {
	base := page
	z := html.NewTokenizer(body)
	for z.Next() != html.ErrorToken {
		tag := z.Token()
		for _, attr := range tag.Attr {
			switch tag.Data + " " + attr.Key {
			case "base href":
				if u, err := resolve(page, attr.Val); err == nil && base == page {
					base = u
				}
			case "a href", "area href", "frame src", "iframe src":
				if u, err := resolve(base, attr.Val); err == nil {
					if err := visit(u); err != nil {
						return err
					}
				}
			}
		}
	}
	if errors.Is(z.Err(), io.EOF) {
		return nil
	}
	return z.Err()
}

// resolve returns the URL that ref means on the page base, in one canonical
// spelling, so that no page is fetched twice and no host is paced twice.
func resolve(base *url.URL, ref string) (*url.URL, error) {
	ref, _, _ = strings.Cut(ref, "#")
	u, err := base.Parse(normalEscapes(strings.TrimSpace(ref)))
	switch {
	case err != nil:
		return nil, err
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, fmt.Errorf("%q is not a URL that starts with http:// or https://", ref)
	case len(u.String()) > maxURL:
		return nil, fmt.Errorf("%.40q... is over %d bytes", ref, maxURL)
	}
	if port := u.Port(); port == "" || port == "80" && u.Scheme == "http" || port == "443" && u.Scheme == "https" {
		u.Host = strings.TrimSuffix(u.Host, ":"+port)
	}
	u.Host, u.User = strings.ToLower(u.Host), nil
	if u.Path == "" {
		u.Path = "/"
	}
	return u, nil
}

// normalEscapes spells a URL or a robots.txt pattern as RFC 3986 prefers: what
// must be escaped is, in upper case, and letters, digits and "-._~" are not.
func normalEscapes(s string) string {
	var out []byte
	for i := 0; i < len(s); i++ {
		c, escaped := s[i], false
		if c == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				c, escaped, i = byte(n), true, i+2
			}
		}
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', strings.IndexByte("-._~", c) >= 0,
			!escaped && strings.IndexByte(":/?#[]@!$&'()*+,;=", c) >= 0:
			out = append(out, c)
		case !escaped && (c == '\t' || c == '\n' || c == '\r'): // browsers drop these
		default:
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(out)
}
