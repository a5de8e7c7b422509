package httplimit

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/client"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/meter"
)

// Config configures a [Middleware].
type Config struct {
	Rules []Rule
	// Store keeps the counts. Nil: the Middleware's own, in memory. While a Store
	// fails, the rules are enforced in this process alone. The caller closes it.
	Store sluice.Store
	// TrustedProxies are the networks whose X-Forwarded-For is believed. With
	// none, the client is whoever opened the connection.
	TrustedProxies []netip.Prefix
	// OnRefuse answers a refused request, whose Retry-After and X-RateLimit headers
	// are already set. It may queue the request instead. Nil: a plain 429.
	OnRefuse http.Handler
	// OnError is told of each failed call to the Store, and of each invalid result
	// of a LimitFor. It is called concurrently, while the request waits.
	OnError func(error)
}

// Middleware limits the requests that reach a handler.
//
// Every rule that matches a request applies, and all are charged or none. A
// request that does not fit is held, in arrival order, if it can be admitted
// within the smallest MaxWait of the rules that refuse it. Otherwise it is refused
// at once. At most 1,024 requests are held for one key and limit, and 10,000 in all.
//
// The headers X-RateLimit-Limit, -Remaining and -Reset (the seconds until the
// whole quota is back) describe the tightest rule. A refusal adds Retry-After.
//
// A Middleware is safe for concurrent use.
type Middleware struct {
	shared   sluice.Store // may be nil
	local    *meter.Store
	proxies  client.Proxies
	onRefuse http.Handler
	onError  func(error)

	swapping sync.Mutex // held to replace rules
	rules    atomic.Pointer[ruleSet]
	lines    lines
	slabs    sync.Pool
}

// New returns a Middleware, which the caller must close. Errors wrap
// [sluice.ErrInvalid].
func New(c Config) (*Middleware, error) {
	set, badRule := compile(c.Rules, nil, check.Limit)
	proxies, badProxy := client.Trust(c.TrustedProxies)
	if err := cmp.Or(badRule, badProxy); err != nil {
		return nil, err
	}
	local, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		return nil, err
	}
	m := &Middleware{shared: c.Store, local: local, proxies: proxies, onRefuse: c.OnRefuse, onError: c.OnError}
	if m.onRefuse == nil {
		m.onRefuse = http.HandlerFunc(m.tooManyRequests)
	}
	if m.onError == nil {
		m.onError = func(error) {}
	}
	m.slabs.New = func() any { return new(slab) }
	m.lines.byID = map[lineID]*line{}
	m.rules.Store(set)
	return m, nil
}

// Wrap returns a handler that passes admitted requests to next. All handlers
// wrapped by one Middleware share its counts.
func (m *Middleware) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch allowed, err := m.admit(w, r); {
		case err != nil: // the request has ended, or the Middleware
			http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
		case allowed:
			next.ServeHTTP(w, r)
		default:
			m.onRefuse.ServeHTTP(w, r)
		}
	})
}

// admit reaches a verdict on r and sets the headers that go with it.
func (m *Middleware) admit(w http.ResponseWriter, r *http.Request) (allowed bool, err error) {
	set := m.rules.Load()
	if set.closed {
		return false, sluice.ErrClosed
	}
	var room [3]charge
	cs := m.match(room[:0], set, r)
	if set.hasShadows {
		cs = m.shadow(r.Context(), cs)
	}
	if len(cs) == 0 {
		return true, nil
	}
	m.lines.putBehind(cs)
	err = m.decide(r.Context(), cs)
	if err == nil && !cs.allowed() && cs.patience() > 0 {
		cs, err = m.hold(r, set, cs)
	}
	if err != nil {
		return false, err
	}
	if len(cs) > 0 {
		cs.count()
		m.setHeaders(w.Header(), cs.tightest())
	}
	return cs.allowed(), nil
}

// shadow settles each shadow rule's charge on its own, and returns the others.
func (m *Middleware) shadow(ctx context.Context, cs charges) charges {
	for i := range cs {
		if alone := cs[i : i+1]; alone[0].rule.Shadow && m.decide(ctx, alone) == nil {
			alone.count()
		}
	}
	return cs.enforced()
}

// SetRules replaces all the rules at once, also for requests that are being held.
// A rule keeps its counts while its name stays; a window's also need its algorithm
// and period to stay. Unlike New it takes a rate of 0, which refuses everything
// that the rule matches. After an error the old rules remain.
func (m *Middleware) SetRules(rules []Rule) error {
	m.swapping.Lock()
	defer m.swapping.Unlock()
	old := m.rules.Load()
	if old.closed {
		return sluice.ErrClosed
	}
	set, err := compile(rules, old.byName, sluice.Limit.Validate)
	if err == nil {
		close(m.rules.Swap(set).replaced)
	}
	return err
}

// Stats returns the counts of each rule, by name:
//
//   - Admitted: requests that it matched and that were let through.
//   - Refused: requests that it refused, or as a shadow rule would have.
//   - Waiting and Waited: the requests that it holds, and the time it held them.
//   - Dropped: held requests whose client left, or that Close ended.
//   - Failed: calls to the Store that failed.
func (m *Middleware) Stats() map[string]sluice.Stats {
	stats := map[string]sluice.Stats{}
	for name, c := range m.rules.Load().byName {
		stats[name] = c.stats()
	}
	return stats
}

// Close answers held and later requests with 503, and frees the counts in memory.
// Shut the server down first. Close may be called more than once.
func (m *Middleware) Close() {
	m.swapping.Lock()
	if old := m.rules.Load(); !old.closed {
		m.rules.Store(&ruleSet{byName: old.byName, closed: true})
		close(old.replaced)
	}
	m.swapping.Unlock()
	m.local.Close()
}
