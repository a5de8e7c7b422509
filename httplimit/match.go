package httplimit

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/client"
	"github.com/sluice/sluice/httplimit/internal/route"
)

// match appends a charge for each rule that applies to r.
func (m *Middleware) match(cs charges, set *ruleSet, r *http.Request) charges {
	host, forwarded := m.proxies.Host(r)
	v := view{Request: r}
	if set.hasFuncs {
		v = newView(r, host, forwarded)
	}
	var room [8]int
	indexed := set.patterns.Match(room[:0], r)
	if len(indexed) > 1 {
		slices.Sort(indexed)
		indexed = slices.Compact(indexed)
	}
	for _, positions := range [][]int{indexed, set.unindexed} {
		for _, i := range positions {
			if rule := &set.rules[i]; rule.Match == nil || rule.Match(v.Request) || v.sent != nil && v.matchesAsSent(rule) {
				cs = append(cs, charge{rule: rule, maxWait: rule.MaxWait})
				m.claim(&cs[len(cs)-1].Claim, rule, v.Request, host)
			}
		}
	}
	if v.Request != r { // a Key may have read the body, as FormValue does
		r.Body, r.Form, r.PostForm, r.MultipartForm = v.Body, v.Form, v.PostForm, v.MultipartForm
	}
	return cs
}

func (m *Middleware) claim(c *sluice.Claim, rule *rule, r *http.Request, host string) {
	c.Limit, c.N = rule.Limit, 1
	if rule.Key != nil {
		if key := rule.Key(r); key != "" {
			c.Key = rule.keyPrefix + key
		}
	}
	if c.Key == "" {
		var room [64]byte
		c.Key = string(client.AppendKey(append(room[:0], rule.addrPrefix...), host))
	}
	if rule.Cost != nil {
		c.N = max(rule.Cost(r), 1)
	}
	if rule.LimitFor != nil {
		if limit := rule.LimitFor(r); limit != (sluice.Limit{}) {
			if err := limit.Validate(); err != nil {
				m.onError(fmt.Errorf("httplimit: rule %q: LimitFor: %w", rule.Name, err))
			} else {
				c.Limit = limit
			}
		}
	}
}

// view is a request as the rules' functions see it: a copy, if it had to change.
type view struct {
	*http.Request
	sent *url.URL // set if the path was cleaned
}

func newView(r *http.Request, host string, forwarded bool) view {
	path := route.Clean(r.URL.Path)
	if !forwarded && path == r.URL.Path {
		return view{Request: r}
	}
	v := view{Request: new(*r)}
	if forwarded {
		v.RemoteAddr = net.JoinHostPort(host, "0")
	}
	if path != r.URL.Path {
		v.sent, v.URL = r.URL, new(*r.URL)
		v.URL.Path, v.URL.RawPath = path, ""
	}
	return v
}

func (v view) matchesAsSent(rule *rule) bool {
	clean := v.URL
	v.URL = v.sent
	matches := rule.Match(v.Request)
	v.URL = clean
	return matches
}
