package httplimit

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/match"
	"github.com/sluice/sluice/httplimit/internal/storekey"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
)

// Rule limits the requests that it matches, with one count for each key.
//
// Its functions are called concurrently, once for each request.
// They see a request whose RemoteAddr is the client's, also behind
// a trusted proxy, and whose path is cleaned ("//a/../login" is "/login"). If
// cleaning changed the path, Match is tried on the path as sent too. Pattern does
// not set the request's PathValue.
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
	// A Store is given a hash of the key, so it may be a secret.
	Key func(*http.Request) string
	// Limit is required, also with LimitFor.
	Limit sluice.Limit
	// LimitFor chooses a limit for each request, by plan or priority. Nil, or a
	// zero result: Limit. So does an invalid result, which OnError is told of.
	LimitFor func(*http.Request) sluice.Limit
	// Cost is the part of the limit that a request uses. Nil, or a result below
	// 1: 1. To let a request through free, do not match it.
	Cost func(*http.Request) int
	// Count chooses the responses that use up the limit, such as failed logins.
	// A request is charged first, so that those in flight count, and refunded when
	// its handler returns, unless Count is true of its status. A handler that
	// panics counts, and one that hijacks the connection has the status 101. Nil:
	// all count. Count needs one of Sluice's own Stores, or one that embeds such a
	// Store and passes its context on.
	Count func(status int) bool
	// MaxWait is how long a request may be held rather than refused.
	MaxWait time.Duration
	// Shadow makes the rule count, but never refuse or hold. It counts only the
	// requests that the other rules admit, as it would if it were enforced.
	Shadow bool
}

// rule is a Rule in force.
type rule struct {
	Rule
	*counters
	keys  storekey.Rule
	quota string // of Limit, as a header gives it
}

// counters are the state of a rule that outlives SetRules.
type counters struct {
	admitted, refused, dropped, failed atomic.Uint64
	waiting, waited                    atomic.Int64
	shortage                           shortage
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
	rules    []rule
	byName   map[string]*counters
	index    match.Index // of positions in rules
	hasFuncs bool        // some rule has a function of the request
	closed   bool        // this is the set that Close leaves
}

// compile checks the rules. Those with a name in inherited keep its counters.
func compile(rules []Rule, store sluice.Store, inherited map[string]*counters, checkLimit func(sluice.Limit) error) (*ruleSet, error) {
	s := &ruleSet{byName: map[string]*counters{}}
	for i, r := range rules {
		err := cmp.Or(s.check(r, store), s.addPattern(i, r.Pattern), checkLimit(r.Limit), check.NotNegative("MaxWait", r.MaxWait))
		if err != nil {
			return nil, fmt.Errorf("rules[%d] %q: %w", i, r.Name, err)
		}
		s.byName[r.Name] = cmp.Or(inherited[r.Name], new(counters))
		s.rules = append(s.rules, rule{r, s.byName[r.Name], storekey.For(r.Name), strconv.Itoa(r.Limit.Quota())})
		chooses, prices := r.Match != nil || r.Key != nil, r.LimitFor != nil || r.Cost != nil
		s.hasFuncs = s.hasFuncs || chooses || prices
	}
	return s, nil
}

func (s *ruleSet) check(r Rule, store sluice.Store) error {
	switch {
	case r.Name == "":
		return check.Invalid("Name", "required")
	case s.byName[r.Name] != nil:
		return check.Invalid("Name", "an earlier rule has it")
	case r.Count != nil && store != nil && reserve.Within(store).Store == nil:
		return check.Invalid("Count", fmt.Sprintf("a %T cannot refund; use a Store from meter, redislimit or filelimit, or embed one", store))
	}
	return nil
}

func (s *ruleSet) addPattern(position int, pattern string) error {
	if err := s.index.Add(position, pattern); err != nil {
		return check.Invalid("Pattern", err.Error())
	}
	return nil
}

// usable checks a limit that is given to a constructor: well formed, and not paused.
func usable(l sluice.Limit) error { return cmp.Or(l.Validate(), check.NotPaused(l.Rate)) }
