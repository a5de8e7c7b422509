package route

import (
	"cmp"
	"net/http"
	"strings"
)

// Index is a tree of numbered patterns, one level for each segment, so a search
// costs about the same however many there are. The zero Index is empty.
type Index struct {
	name     string // of the segment that leads here
	first    *Index // a literal child, to try before the map: most have no other
	literal  map[string]*Index
	wildcard *Index
	ends     []end
}

type end struct {
	Pattern
	id int
}

// Add puts p in the index.
func (x *Index) Add(p Pattern, id int) {
	for _, segment := range p.segments {
		x = x.child(segment)
	}
	x.ends = append(x.ends, end{p, id})
}

func (x *Index) child(segment string) *Index {
	if segment == "" {
		if x.wildcard == nil {
			x.wildcard = new(Index)
		}
		return x.wildcard
	}
	if x.literal == nil {
		x.literal = map[string]*Index{}
	}
	if x.literal[segment] == nil {
		x.literal[segment] = &Index{name: segment}
		x.first = cmp.Or(x.first, x.literal[segment])
	}
	return x.literal[segment]
}

// Match appends the ids of the patterns that match r, in no order and perhaps
// repeated. It reads the path decoded and not, cleaned and not: "/files/a%2Fb" is
// one file to some servers and a file in a folder to others.
func (x *Index) Match(ids []int, r *http.Request) []int {
	if x.literal == nil && x.wildcard == nil && x.ends == nil {
		return ids
	}
	ids = x.search(ids, r, r.URL.Path, false)
	if r.URL.RawPath != "" {
		ids = x.search(ids, r, r.URL.RawPath, true)
	}
	return ids
}

// Any reports whether a pattern matches r. The path as it stands usually does, and
// trying that first saves cleaning it.
func (x *Index) Any(r *http.Request) bool {
	var room [2]int
	return len(x.walk(room[:0], r, r.URL.Path, false)) > 0 || len(x.Match(room[:0], r)) > 0
}

func (x *Index) search(ids []int, r *http.Request, path string, escaped bool) []int {
	if clean := Clean(path); clean != path {
		ids = x.walk(ids, r, clean, escaped)
	}
	return x.walk(ids, r, path, escaped)
}

func (x *Index) walk(ids []int, r *http.Request, path string, escaped bool) []int {
	for x != nil {
		var segment string
		segment, path = firstSegment(path)
		for i := range x.ends {
			if e := &x.ends[i]; (e.subtree || segment == "") && e.allows(r) {
				ids = append(ids, e.id)
			}
		}
		if segment == "" {
			break
		}
		if x.wildcard != nil {
			ids = x.wildcard.walk(ids, r, path, escaped)
		}
		if escaped {
			segment = unescape(segment)
		}
		x = x.below(segment)
	}
	return ids
}

// below returns the literal child that segment names in any letter case, or nil.
func (x *Index) below(segment string) *Index {
	if x.first == nil || x.first.name == segment {
		return x.first
	}
	if next := x.literal[segment]; next != nil {
		return next
	}
	return x.literal[strings.ToLower(segment)]
}

// firstSegment skips empty segments. They are short, so a loop beats strings.Cut.
func firstSegment(path string) (segment, rest string) {
	start := 0
	for start < len(path) && path[start] == '/' {
		start++
	}
	end := start
	for end < len(path) && path[end] != '/' {
		end++
	}
	return path[start:end], path[end:]
}
