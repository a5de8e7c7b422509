package match

import (
	"cmp"
	"net/http"
	"strings"
)

// A tree holds numbered patterns, one level for each segment, so a search
// costs about the same however many there are. The zero tree is empty.
type tree struct {
	name     string // of the segment that leads here
	first    *tree  // a literal child, to try before the map: most have no other
	literal  map[string]*tree
	wildcard *tree
	ends     []end
}

type end struct {
	Pattern
	id int
}

// add puts p in the tree.
func (t *tree) add(p Pattern, id int) {
	for _, segment := range p.segments {
		t = t.child(segment)
	}
	t.ends = append(t.ends, end{p, id})
}

func (t *tree) child(segment string) *tree {
	if segment == "" {
		if t.wildcard == nil {
			t.wildcard = new(tree)
		}
		return t.wildcard
	}
	if t.literal == nil {
		t.literal = map[string]*tree{}
	}
	if t.literal[segment] == nil {
		t.literal[segment] = &tree{name: segment}
		t.first = cmp.Or(t.first, t.literal[segment])
	}
	return t.literal[segment]
}

// find appends the ids of the patterns that match r, in no order and perhaps
// repeated. It reads the path decoded and not, cleaned and not: "/files/a%2Fb" is
// one file to some servers and a file in a folder to others.
func (t *tree) find(ids []int, r *http.Request) []int {
	if t.literal == nil && t.wildcard == nil && t.ends == nil {
		return ids
	}
	ids = t.search(ids, r, r.URL.Path, false)
	if r.URL.RawPath != "" {
		ids = t.search(ids, r, r.URL.RawPath, true)
	}
	return ids
}

// matches reports whether a pattern matches r. The path as it stands usually does, and
// trying that first saves cleaning it.
func (t *tree) matches(r *http.Request) bool {
	var room [2]int
	return len(t.walk(room[:0], r, r.URL.Path, false)) > 0 || len(t.find(room[:0], r)) > 0
}

func (t *tree) search(ids []int, r *http.Request, path string, escaped bool) []int {
	if clean := CleanPath(path); clean != path {
		ids = t.walk(ids, r, clean, escaped)
	}
	return t.walk(ids, r, path, escaped)
}

func (t *tree) walk(ids []int, r *http.Request, path string, escaped bool) []int {
	for t != nil {
		var segment string
		segment, path = firstSegment(path)
		for i := range t.ends {
			if e := &t.ends[i]; (e.subtree || segment == "") && e.allows(r) {
				ids = append(ids, e.id)
			}
		}
		if segment == "" {
			break
		}
		if t.wildcard != nil {
			ids = t.wildcard.walk(ids, r, path, escaped)
		}
		if escaped {
			segment = unescapePath(segment)
		}
		t = t.below(segment)
	}
	return ids
}

// below returns the literal child that segment names in any letter case, or nil.
func (t *tree) below(segment string) *tree {
	if t.first == nil || t.first.name == segment {
		return t.first
	}
	if next := t.literal[segment]; next != nil {
		return next
	}
	return t.literal[strings.ToLower(segment)]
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
