package match

import (
	"net/http"
	"slices"
)

// An Index finds rules by their patterns. The zero Index is empty.
type Index struct {
	patterns   tree
	everywhere []int // the rules with no pattern
}

// Add enters the rule with this id. An empty pattern matches every request.
func (x *Index) Add(id int, pattern string) error {
	if pattern == "" {
		x.everywhere = append(x.everywhere, id)
		return nil
	}
	p, err := ParsePattern(pattern)
	if err == nil {
		x.patterns.add(p, id)
	}
	return err
}

// Find returns the ids of the rules that match r, once each. It builds the list in room.
func (x *Index) Find(room []int, r *http.Request) []int {
	ids := x.patterns.find(room[:0], r)
	if len(ids) > 1 {
		slices.Sort(ids)
		ids = slices.Compact(ids)
	}
	return append(ids, x.everywhere...)
}
