package match

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The checks in this file find the habits of other routers in a pattern. Each
// error says what to write instead.

var (
	oneMethod = regexp.MustCompile(`^[A-Z0-9_-]*$`)
	oneHost   = regexp.MustCompile(`^(([\w-]+\.)*[\w-]+\.?|\[[^\]]+\]|)(:\d+)?$`)
	wildcards = regexp.MustCompile(`\{[^{}]*\}`)
	// A regular expression, or a placeholder such as <id> or %s. Parentheses and a
	// leading $ are left alone, since OData has them in its paths.
	otherSyntax = regexp.MustCompile(`[<>\[\]|^\\]|\$(/|$)|\.\+|/\.\.\.|%[sdv](/|$)`)
)

func checkMethod(method string) error {
	switch {
	case strings.HasPrefix(method, "/"):
		return errors.New("want at most one method and then one path; write a space in a path as %20")
	case slices.Contains([]string{"*", ".*", "ANY", "ALL"}, method):
		return errors.New("leave the method out to match every method")
	case method == "NOT" || method == "EXCEPT":
		return errors.New(`to leave requests out, write "unless: {path: /a}"`)
	case slices.Contains([]string{"HTTP", "HTTPS", "WS", "WSS"}, method):
		return errors.New("leave out the scheme")
	case !oneMethod.MatchString(method):
		return errors.New(`invalid method: want only one; for several, write "when: {path: [POST /a, PUT /a]}"`)
	}
	methods := []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"}
	lookAlikes := []string{"TRACK", "BATCH"} // real, though one letter from TRACE and PATCH
	if method == "" || slices.Contains(methods, method) || slices.Contains(lookAlikes, method) {
		return nil
	}
	for _, meant := range methods {
		if mistyped(method, meant) {
			return fmt.Errorf("unknown method %s: write %s", method, meant)
		}
	}
	return nil // an extension, such as PROPFIND or PURGE
}

// mistyped reports whether typed is word cut short, with its letters in another
// order, or with one letter added, missing or wrong.
func mistyped(typed, word string) bool {
	letters := func(s string) []byte { return slices.Sorted(slices.Values([]byte(s))) }
	if strings.HasPrefix(word, typed) || slices.Equal(letters(typed), letters(word)) {
		return true
	}
	for typed != "" && word != "" && typed[0] == word[0] {
		typed, word = typed[1:], word[1:]
	}
	for typed != "" && word != "" && typed[len(typed)-1] == word[len(word)-1] {
		typed, word = typed[:len(typed)-1], word[:len(word)-1]
	}
	return len(typed) <= 1 && len(word) <= 1
}

// checkTarget checks the host and path.
func checkTarget(text string) error {
	switch {
	case strings.ContainsFunc(text, unicode.IsSpace), strings.Contains(text, ",/"):
		return errors.New(`want at most one method and one path; for several, write "when: {path: [POST /a, PUT /b]}"`)
	case strings.Contains(text, "://"):
		return errors.New("leave out the scheme")
	case strings.Contains(text, "*"):
		return errors.New("* is not a wildcard: write {name} for one segment, or end in / for all below")
	case strings.Contains(text, "/:"):
		return errors.New(":name is not a wildcard: write {name}")
	case strings.ContainsAny(text, "?#"):
		return errors.New(`a pattern cannot match the query or a fragment; for the query, write "when: {query:NAME: VALUE}"`)
	case strings.Contains(text, "//") || strings.Contains(text+"/", "/./") || strings.Contains(text+"/", "/../"):
		return errors.New(`want a clean path, with no empty, "." or ".." segment`)
	}
	path := wildcards.ReplaceAllString(text[max(strings.IndexByte(text, '/'), 0):], "x")
	if otherSyntax.MatchString(path) || strings.HasPrefix(text, "^") {
		return errors.New("a pattern is no regular expression, and needs no ^ or $: write {name} for any one segment, as in /users/{id}, " +
			"or end in / for all below; percent-encode a sign that the path really has")
	}
	return nil
}

func checkHost(host string) error {
	switch {
	case host == "":
	case !oneHost.MatchString(host):
		return errors.New(`start the path with /, after at most "METHOD " and one host by its whole name, as in "POST api.example.com/login"; ` +
			"write a name that is not ASCII in its xn-- form")
	case hostname(host) != "localhost" && !strings.ContainsAny(host, ".:"):
		return fmt.Errorf("start the path with /, or write %q if that is a host", host+".")
	}
	return nil
}

// checkSyntax asks net/http, which has no other way to say it than to panic.
func checkSyntax(pattern string) (err error) {
	defer func() {
		if why := recover(); why != nil {
			err = errors.New(strings.TrimPrefix(fmt.Sprint(why), fmt.Sprintf("parsing %q: ", pattern)))
		}
	}()
	http.NewServeMux().Handle(pattern, http.NotFoundHandler())
	return nil
}
