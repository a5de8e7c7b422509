package filelimit

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/reserve"
)

// document is a state as format 1 has it. It has types of its own, so that no change
// to package limit can change the format. Times are nanoseconds since the Unix epoch.
type document struct {
	Written time.Duration `json:"written"`
	Counts  []count       `json:"counts,omitempty"`
	Pauses  []pause       `json:"pauses,omitempty"`
}

type count struct {
	Key       opaque           `json:"key"`
	Name      opaque           `json:"name,omitempty"`
	Algorithm sluice.Algorithm `json:"algorithm"`
	Per       time.Duration    `json:"per,omitempty"` // of a window
	Zone      string           `json:"zone,omitempty"`
	Marks     [][2]int64       `json:"marks,omitempty"` // of a window: when so many tokens come back
	Bucket    bucket           `json:"bucket,omitzero"`
	Notes     *notes           `json:"notes,omitempty"`
}

// bucket is a limit.Bucket, as of when the document was written.
type bucket struct {
	Used int64 `json:"used"`
	Part int64 `json:"part"` // how far the next token has come back, out of the rate's Per
	Rate rate  `json:"rate"`
}

type rate struct {
	N   int           `json:"n"`
	Per time.Duration `json:"per"`
}

// notes are limit.Notes.
type notes struct {
	Hold  hold               `json:"hold,omitzero"`
	Since time.Duration      `json:"since,omitempty"`
	End   time.Duration      `json:"end,omitempty"`
	Rate  rate               `json:"rate,omitzero"`
	Lows  [][2]time.Duration `json:"lows,omitempty"` // Start and Refill
}

type hold struct {
	Waiter uint32        `json:"waiter"`
	Tier   int           `json:"tier"`
	Ticket time.Duration `json:"ticket"`
	Until  time.Duration `json:"until"`
	N      int64         `json:"n"`
}

type pause struct {
	Key   opaque        `json:"key"`
	Name  opaque        `json:"name,omitempty"`
	Until time.Duration `json:"until"`
}

// opaque is any bytes, escaped as in a URL's query. JSON would turn all that are not UTF-8 into one.
type opaque string

func (o opaque) MarshalText() ([]byte, error) { return []byte(url.QueryEscape(string(o))), nil }

func (o *opaque) UnmarshalText(text []byte) error {
	plain, err := url.QueryUnescape(string(text))
	*o = opaque(plain)
	return err
}

// documentOf converts a state whose counts have been advanced to its time.
func documentOf(s *state) *document {
	doc := &document{Written: s.now}
	for id, a := range s.accounts {
		doc.Counts = append(doc.Counts, countOf(id, a))
	}
	for scope, end := range s.pauses {
		doc.Pauses = append(doc.Pauses, pause{opaque(scope.Key), opaque(scope.Name), end})
	}
	slices.SortFunc(doc.Counts, func(a, b count) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Algorithm, b.Algorithm), cmp.Compare(a.Per, b.Per), cmp.Compare(a.Zone, b.Zone))
	})
	slices.SortFunc(doc.Pauses, func(a, b pause) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Name, b.Name)) })
	return doc
}

func countOf(id countID, a limit.Account) count {
	c := count{Key: opaque(id.key), Name: opaque(id.name), Algorithm: sluice.Algorithm(id.algorithm), Per: id.per, Zone: id.zone}
	if b := a.Bucket; b != nil {
		c.Bucket = bucket{Used: -b.Tokens, Part: b.Part, Rate: rate(b.Rate)}
	} else {
		for back, n := range a.Window.Marks() {
			c.Marks = append(c.Marks, [2]int64{int64(back), n})
		}
	}
	if n := a.Notes; n != nil {
		c.Notes = &notes{Hold: hold(n.Hold), Since: n.Since, End: n.End, Rate: rate(n.Rate)}
		for _, low := range n.Lows {
			c.Notes.Lows = append(c.Notes.Lows, [2]time.Duration{low.Start, low.Refill})
		}
	}
	return c
}

// state converts the document. It refuses numbers that no Store writes, since the arithmetic relies on that.
func (doc *document) state() (*state, error) {
	if doc.Written < 0 {
		return nil, errors.New("it was written before 1970")
	}
	s := newState(doc.Written)
	for _, c := range doc.Counts {
		a, ok := c.account(doc.Written)
		if !ok {
			return nil, fmt.Errorf("a count of the key %.60q is impossible", c.Key)
		}
		s.accounts[countID{string(c.Key), string(c.Name), reserve.Algorithm(c.Algorithm), c.Per, c.Zone}] = a
	}
	for _, p := range doc.Pauses {
		s.pauses[reserve.Scope{Key: string(p.Key), Name: string(p.Name)}] = max(p.Until, 0)
	}
	if s.entries() != len(doc.Counts)+len(doc.Pauses) {
		return nil, errors.New("a count or a pause is there twice")
	}
	return s, nil
}

func (c *count) account(written time.Duration) (a limit.Account, ok bool) {
	switch c.Algorithm {
	case sluice.TokenBucket:
		a.Bucket, ok = c.Bucket.restore(written)
	case sluice.FixedWindow, sluice.SlidingWindow, sluice.SlidingLog:
		a.Window, ok = c.window()
	}
	if ok && c.Notes != nil {
		a.Notes, ok = c.Notes.restore()
	}
	return a, ok
}

func (b *bucket) restore(written time.Duration) (_ *limit.Bucket, ok bool) {
	restored := &limit.Bucket{Balance: arith.Balance{Tokens: -b.Used, Part: b.Part, At: written}, Rate: sluice.Rate(b.Rate)}
	if *b == (bucket{}) { // nothing is in use, and it has no rate yet
		return restored, true
	}
	partFits := 0 <= b.Part && b.Part < int64(b.Rate.Per)
	return restored, b.Used >= 0 && b.Rate.N > 0 && partFits
}

func (c *count) window() (_ *limit.Window, ok bool) {
	w := new(limit.Window)
	var last, used int64
	for _, mark := range c.Marks {
		back, n := mark[0], mark[1]
		if back <= last || n < 0 || n > math.MaxInt64-used {
			return nil, false
		}
		w.AddMark(time.Duration(back), n)
		last, used = back, used+n
	}
	return w, c.Per > 0
}

func (n *notes) restore() (_ *limit.Notes, ok bool) {
	restored := &limit.Notes{Hold: limit.Hold(n.Hold), Since: n.Since, End: n.End, Rate: sluice.Rate(n.Rate)}
	least := min(n.Since, n.End, n.Hold.Ticket, n.Hold.Until)
	for _, low := range n.Lows {
		restored.Lows = append(restored.Lows, limit.Low{Start: low[0], Refill: low[1]})
		least = min(least, low[0], low[1])
	}
	return restored, least >= 0 && n.Hold.N >= 0
}
