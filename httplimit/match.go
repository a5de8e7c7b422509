package httplimit

import (
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/match"
	"github.com/sluice/sluice/httplimit/internal/storekey"
)

// ClientKey returns the key under which a rule with no Key counts r: the client's
// address, or for IPv6 its /64. Call it in a rule's functions, which see the client
// behind [Config.TrustedProxies], to build a key such as address and user name.
// Anywhere else it gives the key of whoever opened the connection.
func ClientKey(r *http.Request) string {
	var room [48]byte
	return string(match.AppendClientKey(room[:0], match.Peer(r)))
}

// match returns a charge for each rule that applies to r. It appends them to cs, which
// is empty, and keeps the enforced ones in front of the shadows.
func (m *Middleware) match(cs charges, set *ruleSet, r *http.Request) (enforced, shadows charges) {
	host, forwarded := m.proxies.Host(r)
	if m.watchProxy.Load() {
		m.reportProxy(r, host)
	}
	v := view{Request: r}
	if set.hasFuncs {
		v = newView(r, host, forwarded)
	}
	var room [8]int
	n := 0 // of enforced charges
	for _, i := range set.index.Find(room[:], r) {
		rule, last := &set.rules[i], len(cs)
		if rule.Match != nil && !rule.Match(v.Request) && !v.matchesAsSent(rule) {
			continue
		}
		cs = append(cs, charge{})
		cs[last].rule, cs[last].maxWait = rule, rule.MaxWait
		m.claim(&cs[last].Claim, rule, v.Request, host)
		if !rule.Shadow {
			if n < last {
				cs[n], cs[last] = cs[last], cs[n]
			}
			n++
		}
	}
	if v.Request != r { // a Key may have read the body, as FormValue does
		r.Body, r.Form, r.PostForm, r.MultipartForm = v.Body, v.Form, v.PostForm, v.MultipartForm
	}
	return cs[:n], cs[n:]
}

// reportProxy tells OnError, once, of what looks like a proxy that is not trusted.
func (m *Middleware) reportProxy(r *http.Request, host string) {
	if r.Header["X-Forwarded-For"] == nil {
		return
	}
	if peer := match.ParseAddr(host); (peer.IsPrivate() || peer.IsLoopback()) && m.watchProxy.Swap(false) {
		m.onError(fmt.Errorf("httplimit: %s sends X-Forwarded-For, but TrustedProxies is empty: if it is a proxy, all its clients share one count", host))
	}
}

// claim fills c with the limit, cost and key that rule gives r.
func (m *Middleware) claim(c *sluice.Claim, rule *rule, r *http.Request, host string) {
	c.Limit, c.N = rule.Limit, 1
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
	if rule.Key != nil {
		if key := rule.Key(r); key != "" {
			if m.shared == nil {
				c.Key = rule.keys.Plain(key)
			} else {
				c.Key = rule.keys.Hashed(key)
			}
			if key == storekey.Global || m.hasRoom(r.Context(), rule, *c) {
				return
			}
		}
	}
	c.Key = rule.keys.Address(host)
}

// view is a request as the rules' functions see it: a copy, if it had to change.
type view struct {
	*http.Request
	sent *url.URL // set if the path was cleaned
}

func newView(r *http.Request, host string, forwarded bool) view {
	path := match.CleanPath(r.URL.Path)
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

// matchesAsSent tries Match on the path as it was before cleaning, if that changed it.
func (v view) matchesAsSent(rule *rule) bool {
	if v.sent == nil {
		return false
	}
	clean := v.URL
	v.URL = v.sent
	matches := rule.Match(v.Request)
	v.URL = clean
	return matches
}
