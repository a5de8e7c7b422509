package web

import (
	"bytes"
	"iter"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"
)

const xhtml = "application/xhtml+xml"

// IsPage reports whether a response with this header is HTML or XHTML.
func IsPage(header http.Header) bool {
	kind := mediaType(header)
	return kind == "text/html" || kind == xhtml
}

func mediaType(header http.Header) string {
	kind, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(kind))
}

var xmlDeclaration = regexp.MustCompile(`^<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)`)

// decode returns a page as UTF-8, and the name of the encoding that it came in.
func decode(header http.Header, body []byte) (text []byte, encoding string) {
	decoder, encoding, certain := charset.DetermineEncoding(body, header.Get("Content-Type"))
	if !certain && mediaType(header) == xhtml { // XML is UTF-8 unless its declaration says otherwise
		declared := "utf-8"
		if m := xmlDeclaration.FindSubmatch(body); m != nil {
			declared = string(m[1])
		}
		if known, name := charset.Lookup(declared); known != nil {
			decoder, encoding = known, name
		}
	}
	text, _ = decoder.NewDecoder().Bytes(body) // it replaces bad bytes, and so never fails
	return text, encoding
}

// FindLinks returns the http and https links of an HTML page that agent may follow.
func FindLinks(page *url.URL, header http.Header, body []byte, agent string) []*url.URL {
	if slices.ContainsFunc(header.Values("X-Robots-Tag"), func(v string) bool { return saysNofollow(v, agent) }) {
		return nil
	}
	text, encoding := decode(header, body)
	base := page
	var refs []string
	for tag := range startTags(text, mediaType(header) == xhtml) {
		switch tag.Data {
		case "meta":
			name, _ := attr(tag, "name")
			content, _ := attr(tag, "content")
			if (strings.EqualFold(name, "robots") || names(name, agent)) && saysNofollow(content, agent) {
				return nil
			}
		case "base":
			if ref, ok := attr(tag, "href"); ok && base == page {
				if u, err := Resolve(page, ref); err == nil {
					base = u
				}
			}
		case "a", "area":
			rel, _ := attr(tag, "rel")
			if ref, ok := attr(tag, "href", "xlink:href"); ok && !slices.Contains(words(rel), "nofollow") {
				refs = append(refs, ref)
			}
		case "frame", "iframe":
			if ref, ok := attr(tag, "src"); ok {
				refs = append(refs, ref)
			}
		}
	}
	var links []*url.URL
	for _, ref := range refs {
		if u, err := Resolve(base, encodeQuery(ref, encoding)); err == nil {
			links = append(links, u)
		}
	}
	return links
}

// startTags yields the tags that a browser with scripts turned off would see.
// Unlike html.Parse, it has no limit on how deeply they nest.
func startTags(text []byte, isXML bool) iter.Seq[html.Token] {
	return func(yield func(html.Token) bool) {
		z := html.NewTokenizer(bytes.NewReader(text))
		foreign := 0 // open <svg> and <math> elements, inside which XML's rules hold
		for {
			z.AllowCDATA(isXML || foreign > 0)
			if z.Next() == html.ErrorToken {
				return
			}
			tag := z.Token()
			isForeign := tag.Data == "svg" || tag.Data == "math"
			switch tag.Type {
			case html.StartTagToken:
				if isForeign {
					foreign++
				} else if tag.Data == "noscript" {
					z.NextIsNotRawText()
				}
			case html.SelfClosingTagToken:
				if isXML || foreign > 0 { // <script/> is complete. In HTML it would run to </script>.
					z.NextIsNotRawText()
				}
			case html.EndTagToken:
				if isForeign {
					foreign = max(foreign-1, 0)
				}
				continue
			default:
				continue
			}
			if !yield(tag) {
				return
			}
		}
	}
}

// attr returns the value of the first attribute that has one of the keys.
func attr(tag html.Token, keys ...string) (string, bool) {
	for _, a := range tag.Attr {
		if slices.Contains(keys, a.Key) {
			return a.Val, true
		}
	}
	return "", false
}

func words(s string) []string {
	return strings.FieldsFunc(strings.ToLower(s), func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' })
}

// saysNofollow reads a list of directives such as "noindex, nofollow". Those
// after a crawler's name, as in "otherbot: none", are for that crawler alone.
func saysNofollow(list, agent string) bool {
	forUs := true
	for directive := range strings.SplitSeq(strings.ToLower(list), ",") {
		if name, rest, ok := strings.Cut(directive, ":"); ok {
			name = strings.TrimSpace(name)
			if strings.HasPrefix(name, "max-") || name == "unavailable_after" || strings.Contains(name, " ") {
				continue // a directive with a value, or the rest of its date
			}
			forUs, directive = name == "*" || names(name, agent), rest
		}
		if w := words(directive); forUs && (slices.Contains(w, "nofollow") || slices.Contains(w, "none")) {
			return true
		}
	}
	return false
}

// unencodable matches what an encoder writes for a character that it lacks.
var unencodable = regexp.MustCompile(`&#(\d+);`)

// encodeQuery puts ref's query back into its page's encoding, in which browsers
// send it: on a Latin-1 page, "/é?é" asks for "/%C3%A9?%E9".
func encodeQuery(ref, encoding string) string {
	ref, _, _ = strings.Cut(ref, "#")
	path, query, ok := strings.Cut(ref, "?")
	if !ok || strings.HasPrefix(encoding, "utf-") {
		return ref
	}
	encoder, _ := charset.Lookup(encoding)
	query, _ = encoder.NewEncoder().String(query)
	return path + "?" + unencodable.ReplaceAllString(query, "%26%23$1%3B")
}
