package httplimit

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/route"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
)

// Rule limits the requests that it matches, with one count for each key.
//
// Its functions are called concurrently, and again for a held request when the
// rules change. They see a request whose RemoteAddr is the client's, also behind
// a trusted proxy, and whose path is cleaned ("//a/../login" is "/login"). If
// cleaning changed the path, Match is tried on the path as sent too.
type Rule struct {
	// Name is required and unique. Counts and Stats belong to it.
	Name string
	// Pattern narrows the rule to a pattern of [http.ServeMux], such as
	// "POST /users/{id}". Letter case and a final slash make no difference. Prefer
	// it to comparing paths in Match: it is harder to evade, and rules with other
	// patterns cost a request nothing. Empty: all requests.
	Pattern string
	// Match narrows the rule further. Nil: all requests.
	Match func(*http.Request) bool
	// Key names the count to charge. Nil, or an empty result: the client's address.
	Key func(*http.Request) string
	// Limit is required, also with LimitFor.
	Limit sluice.Limit
	// LimitFor chooses a limit for each request, by plan or priority. Nil, or a
	// zero result: Limit. So does an invalid result, which OnError is told of.
	LimitFor func(*http.Request) sluice.Limit
	// Cost is the part of the limit that a request uses. Nil, or a result below
	// 1: 1. To let a request through free, do not match it.
	Cost func(*http.Request) int
	// MaxWait is how long a request may be held rather than refused.
	MaxWait time.Duration
	// Shadow makes the rule count, but never refuse or hold.
	Shadow bool
}

// rule is a Rule in force.
type rule struct {
	Rule
	*counters
	// Keys start with these. The name in them is escaped, and the two differ, so
	// no key that a client chooses can reach another rule's count or an address's.
	keyPrefix, addrPrefix string
	quota                 string // of Limit, as a header gives it
}

type counters struct {
	admitted, refused, dropped, failed atomic.Uint64
	waiting, waited                    atomic.Int64
}

func (c *counters) stats() sluice.Stats {
	return sluice.Stats{
		Admitted: c.admitted.Load(),
		Refused:  c.refused.Load(),
		Dropped:  c.dropped.Load(),
		Failed:   c.failed.Load(),
		Waiting:  int(c.waiting.Load()),
		Waited:   arith.Total(c.waited.Load()),
	}
}

// ruleSet never changes, so requests read it without a lock.
type ruleSet struct {
	rules      []rule
	byName     map[string]*counters
	patterns   route.Index // of positions in rules
	unindexed  []int       // the rules with no Pattern
	hasFuncs   bool
	hasShadows bool
	closed     bool          // this is the set that Close leaves
	replaced   chan struct{} // closed when another set takes over
}

// compile checks the rules. Those with a name in inherited keep its counters.
func compile(rules []Rule, inherited map[string]*counters, checkLimit func(sluice.Limit) error) (*ruleSet, error) {
	s := &ruleSet{byName: map[string]*counters{}, replaced: make(chan struct{})}
	for i, r := range rules {
		err := cmp.Or(s.checkName(r.Name), checkLimit(r.Limit), check.NotNegative("MaxWait", r.MaxWait), s.index(r.Pattern, i))
		if err != nil {
			return nil, fmt.Errorf("rules[%d] %q: %w", i, r.Name, err)
		}
		s.byName[r.Name] = cmp.Or(inherited[r.Name], new(counters))
		name := url.QueryEscape(r.Name)
		s.rules = append(s.rules, rule{r, s.byName[r.Name], name + ":key:", name + ":ip:", strconv.Itoa(r.Limit.Quota())})
		s.hasShadows = s.hasShadows || r.Shadow
		s.hasFuncs = s.hasFuncs || r.Match != nil || r.Key != nil || r.LimitFor != nil || r.Cost != nil
	}
	return s, nil
}

func (s *ruleSet) checkName(name string) error {
	if name == "" {
		return check.Invalid("Name", "required")
	}
	if s.byName[name] != nil {
		return check.Invalid("Name", "an earlier rule has it")
	}
	return nil
}

func (s *ruleSet) index(pattern string, position int) error {
	if pattern == "" {
		s.unindexed = append(s.unindexed, position)
		return nil
	}
	p, err := route.Parse(pattern)
	if err != nil {
		return check.Invalid("Pattern", err.Error())
	}
	s.patterns.Add(p, position)
	return nil
}
