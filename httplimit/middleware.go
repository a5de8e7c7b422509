package httplimit

import (
	"cmp"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/fallback"
	"github.com/sluice/sluice/httplimit/internal/match"
	"github.com/sluice/sluice/httplimit/internal/queue"
	"github.com/sluice/sluice/httplimit/internal/reply"
	"github.com/sluice/sluice/httplimit/internal/upload"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/reserve"
	"github.com/sluice/sluice/meter"
)

// Config configures a [Middleware].
type Config struct {
	Rules []Rule
	// Store keeps the counts. Nil: the Middleware's own, in memory. While a Store
	// fails, the rules are enforced in this process alone, going on from what the
	// Store last said. The caller closes it.
	Store sluice.Store
	// TrustedProxies are the networks whose X-Forwarded-For is believed. With
	// none, the client is whoever opened the connection.
	TrustedProxies []netip.Prefix
	// OnRefuse answers a refused request, whose Retry-After and X-RateLimit headers
	// are already set. It may queue the request instead. Nil: a plain 429.
	OnRefuse http.Handler
	// OnError is told of each failed call to the Store, and each invalid result of a
	// LimitFor. It hears of [sluice.ErrFull] when room for keys runs short, and once
	// of a private peer that sends X-Forwarded-For while TrustedProxies is empty.
	// It is called concurrently, while the request waits.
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
// If the handler sets these headers too, the set with less remaining is sent.
//
// A Middleware is safe for concurrent use.
type Middleware struct {
	store    counts // shared, or else local
	local    *meter.Store
	shared   sluice.Store    // may be nil, and then so is fallback
	fallback *fallback.Store // over local
	failing  atomic.Bool     // the last call to shared failed
	spaces   struct{ local, shared space }

	proxies    match.Proxies
	watchProxy atomic.Bool // OnError has yet to hear of an untrusted proxy
	onRefuse   http.Handler
	onError    func(error)

	swapping sync.Mutex // held to replace rules
	rules    atomic.Pointer[ruleSet]
	closed   chan struct{}
	queues   queue.Set
	uploads  upload.Budget
}

// New returns a Middleware, which the caller must close. Errors wrap
// [sluice.ErrInvalid].
func New(c Config) (*Middleware, error) {
	set, badRule := compile(c.Rules, c.Store, nil, usable)
	proxies, badProxy := match.Trust(c.TrustedProxies)
	if err := cmp.Or(check.NotNilPointer("Store", c.Store), badRule, badProxy); err != nil {
		return nil, err
	}
	local, err := meter.NewStore(meter.StoreConfig{})
	if err != nil {
		return nil, err
	}
	m := &Middleware{shared: c.Store, local: local, proxies: proxies, onRefuse: c.OnRefuse, onError: c.OnError, uploads: upload.NewBudget()}
	m.spaces.local = spaceOf(local)
	m.store, m.closed = counts{local, reserve.Of(local).Store}, make(chan struct{})
	if c.Store != nil {
		m.store = counts{c.Store, reserve.Of(c.Store).Store}
		m.spaces.shared, m.fallback = spaceOf(c.Store), fallback.New(reserve.Of(local).Store)
	}
	if m.onRefuse == nil {
		m.onRefuse = http.HandlerFunc(tooManyRequests)
	}
	m.watchProxy.Store(c.OnError != nil && len(proxies) == 0)
	if m.onError == nil {
		m.onError = func(error) {}
	}
	m.rules.Store(set)
	return m, nil
}

// Wrap returns a handler that passes admitted requests to next. All handlers
// wrapped by one Middleware share its counts.
func (m *Middleware) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
}

func (m *Middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	set := m.rules.Load()
	if set.closed {
		unavailable(w)
		return
	}
	var room [2]charge // on the stack; few requests match more rules
	cs, shadows := m.match(room[:0], set, r)
	m.putBehind(cs)
	_, err := m.decide(r.Context(), cs, 0)
	if err == nil && cs.mayWait(0) {
		h := m.newHeld(r, cs)
		defer h.release(w)
		cs, err = h.wait(w)
	}
	if err != nil { // the request has ended, or the Middleware
		unavailable(w)
		return
	}
	cs.count()
	if cs.allowed() {
		m.pass(w, r, next, cs, shadows)
		return
	}
	c := cs.tightest()
	reply.Refusal(w.Header(), c.quota(), &c.Decision)
	m.onRefuse.ServeHTTP(w, r)
}

// pass serves an admitted request.
func (m *Middleware) pass(w http.ResponseWriter, r *http.Request, next http.Handler, cs, shadows charges) {
	for i := range shadows { // each alone, as if it were the next to be enforced
		alone := shadows[i : i+1]
		if _, err := m.decide(r.Context(), alone, 0); err == nil {
			alone.count()
		}
	}
	if len(cs) == 0 && !shadows.refundable() {
		next.ServeHTTP(w, r)
		return
	}
	watched := reply.Watch(w)
	if len(cs) > 0 {
		c := cs.tightest()
		watched.Tell(c.quota(), &c.Decision)
	}
	next.ServeHTTP(watched.ForHandler(), r) // a panic skips the refunds, and so counts
	status := watched.Finish()
	m.refund(r.Context(), cs, status)
	m.refund(r.Context(), shadows, status)
}

func unavailable(w http.ResponseWriter) {
	http.Error(w, http.StatusText(http.StatusServiceUnavailable), http.StatusServiceUnavailable)
}

func tooManyRequests(w http.ResponseWriter, _ *http.Request) {
	w.Header()["Content-Type"] = []string{"text/plain; charset=utf-8"}
	w.WriteHeader(http.StatusTooManyRequests)
	_, _ = io.WriteString(w, "Too Many Requests\n")
}

// SetRules replaces all the rules at once. A request that is being held keeps the old ones.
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
	set, err := compile(rules, m.shared, old.byName, sluice.Limit.Validate)
	if err != nil {
		return err
	}
	m.rules.Store(set)
	return nil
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
		close(m.closed)
	}
	m.swapping.Unlock()
	m.local.Close()
	if m.fallback != nil {
		m.fallback.Close()
	}
}
