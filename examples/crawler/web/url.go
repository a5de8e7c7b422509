package web

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxURL   = 2048                 // bytes
	reserved = ":/?#[]@!$&'()*+,;=" // escaping one of these may change what a URL means
)

// refStart matches the scheme and the slashes that a reference starts with.
var refStart = regexp.MustCompile(`^(?:([a-zA-Z][a-zA-Z0-9+.-]*):)?(/*)`)

// Resolve returns the URL that a browser on the page base reads ref as, in one
// canonical spelling, so that no page is fetched twice and no host is paced twice.
func Resolve(base *url.URL, ref string) (*url.URL, error) {
	u, err := base.Parse(normalEscapes(strictRef(base.Scheme, ref), reserved))
	switch {
	case err != nil:
		return nil, err
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, fmt.Errorf("%q is not a URL that starts with http:// or https://", ref)
	case len(u.String()) > maxURL:
		return nil, fmt.Errorf("%.40q... is over %d bytes", ref, maxURL)
	}
	switch u.Scheme + ":" + u.Port() {
	case "http:", "http:80", "https:", "https:443":
		u.Host = strings.TrimSuffix(u.Host, ":"+u.Port())
	}
	u.Host, u.User = strings.ToLower(u.Host), nil
	if u.Path == "" {
		u.Path = "/"
	}
	return u, nil
}

// strictRef rewrites what browsers forgive in a reference to what net/url reads
// the same way, and drops the fragment.
func strictRef(baseScheme, ref string) string {
	ref = strings.TrimFunc(ref, func(r rune) bool { return r <= ' ' })
	ref = strings.NewReplacer("\t", "", "\n", "", "\r", "").Replace(ref)
	ref, _, _ = strings.Cut(ref, "#")
	path, _, _ := strings.Cut(ref, "?")
	path, query := strings.ReplaceAll(path, `\`, "/"), ref[len(path):]

	start := refStart.FindStringSubmatch(path)
	scheme, slashes, rest := strings.ToLower(start[1]), start[2], path[len(start[0]):]
	switch {
	case scheme != "" && scheme != baseScheme: // "https:host"
		return scheme + "://" + rest + query
	case len(slashes) > 1: // "///host"
		return "//" + rest + query
	case slashes == "" && rest != "": // "10:30.html" is a file
		return "./" + rest + query
	}
	return slashes + rest + query
}

// normalEscapes spells s as RFC 3986 prefers. Letters, digits and "-._~" are
// never escaped, the characters of keep stay as they are written, and all others
// are escaped, in upper case.
func normalEscapes(s, keep string) string {
	const unreserved = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"
	var out []byte
	for i := 0; i < len(s); i++ {
		c, escaped := s[i], false
		if c == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				c, escaped, i = byte(n), true, i+2
			}
		}
		if strings.IndexByte(unreserved, c) >= 0 || !escaped && strings.IndexByte(keep, c) >= 0 {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(out)
}
