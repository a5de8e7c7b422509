package httplimit

import (
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/quota"
)

// TransportConfig configures a [Transport]. It needs Limit, Limits, InFlight or Route.
type TransportConfig struct {
	// Base sends the requests. Nil: [http.DefaultTransport].
	Base http.RoundTripper
	// Limit is each host's own limit. Under a sliding window of a minute or less, requests
	// are spread evenly at 95% of the rate.
	Limit sluice.Limit
	// Limits takes the place of Limit, for several at once. It may limit only
	// [quota.Calls]: for tokens, use [quota.Quota.Do].
	Limits quota.Limits
	// Key divides a host's count and pause, such as by account. Nil, or an empty
	// result: the host's own. A Store sees only a hash of the result.
	Key func(*http.Request) string
	// InFlight is the most requests in flight for each host and Key. A request is in flight
	// until its body is closed, read to its end or fails, or its context ends. 0: no bound.
	InFlight int
	// Route names a request's route, which has its own pause, and its own limits or none,
	// under those of its host and Key. A route keeps the limits of its first request until it
	// is idle. With no name and no limits, a request is the host's own. A refusal with
	// X-RateLimit-Global: true or X-RateLimit-Scope: global pauses the whole host.
	Route func(*http.Request) (name string, limits quota.Limits)
	// Refused picks out more responses that are in every way a 429. It is asked of statuses from
	// 400, with the first 4 KB of the body. The caller can still read the whole body.
	Refused func(resp *http.Response, body []byte) bool
	// Margin allows for requests that reach the server later than others, as in
	// [quota.Config]. 0 means the default given there, and a negative one none.
	Margin time.Duration
	// Adaptive makes the limit a ceiling, and learns each host's real one from its
	// refusals and its latency. With Route, each route learns alone, and none learns the host's.
	Adaptive bool
	// Store shares the counts and pauses with other processes. Nil: they stay in
	// this Transport. While a Store fails, nothing is sent. The caller closes it.
	//
	// A Store of your own shares only the counts, and has no Margin and no InFlight.
	Store sluice.Store
	// Attempts is the most tries of one request. 0 means 1: no retries.
	Attempts int
	// MaxPause is the longest that a host is paused. 0 means an hour.
	MaxPause time.Duration
}

// Transport is an [http.RoundTripper] that keeps to each host's limits, as a
// [quota.Quota] for each host would. Requests to a host go in arrival order. A
// host is a name and a port; ports 80 and 443 count as one.
//
// A refusal (a 429, 503 or 529, or a 403 that names a time) pauses its host or route for
// the time that [ParseRetryAfter] reads. If it names none, the pause is one interval,
// doubling up to a minute while the refusals go on; with Adaptive, the rate falls instead.
// Any other response that says that nothing is left pauses it until more should be. A
// request whose deadline falls within a pause fails at once.
//
// With Attempts above 1 it sends a refused request again, after the pause and
// under the limit. It repeats a request that is not idempotent only after a 429,
// and one with a body only if it has GetBody. The refusal is returned as it is
// when the tries are used up, or the pause would outlast MaxPause or the
// request's deadline. A network error is never retried.
//
// Time spent waiting counts toward [http.Client.Timeout]. A Transport is safe for
// concurrent use.
type Transport struct {
	base     http.RoundTripper
	key      func(*http.Request) string
	route    func(*http.Request) (string, quota.Limits)
	refused  func(*http.Response, []byte) bool
	attempts int
	maxPause time.Duration
	hosts    hosts
}

// NewTransport returns a Transport, which the caller must close. Errors wrap
// [sluice.ErrInvalid].
func NewTransport(c TransportConfig) (*Transport, error) {
	limits, err := c.limits()
	if err != nil {
		return nil, err
	}
	t := &Transport{
		base: c.Base, key: c.Key, route: c.Route, refused: c.Refused,
		attempts: c.Attempts, maxPause: retry.Policy{MaxPause: c.MaxPause}.Longest(),
	}
	if t.base == nil {
		t.base = http.DefaultTransport
	}
	t.hosts.routes = keeper.Config{
		Store: c.Store, AnyStore: true, Margin: c.Margin, Adaptive: c.Adaptive, Attempts: c.Attempts, MaxPause: c.MaxPause,
		InFamily: true, Totals: &t.hosts.totals,
	}
	host := t.hosts.routes
	host.Limits, host.InFlight, host.InFamily = limits, c.InFlight, c.Route != nil && !c.Adaptive
	t.hosts.plan, err = keeper.NewPlan(host)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (c TransportConfig) limits() (quota.Limits, error) {
	hasLimit := c.Limit != (sluice.Limit{})
	switch {
	case hasLimit && len(c.Limits) > 0:
		return nil, check.Invalid("Limits", "set it or Limit, not both")
	case hasLimit:
		return quota.Limits{quota.Calls: {c.Limit}}, usable(c.Limit)
	case len(c.Limits) == 0 && c.InFlight == 0 && c.Route == nil:
		return nil, check.Invalid("Limits", "none; a Transport needs Limit, Limits, InFlight or Route")
	}
	return c.Limits, onlyCalls(c.Limits)
}

func onlyCalls(limits quota.Limits) error {
	for unit := range limits {
		if unit != quota.Calls {
			return check.Invalid("Limits", fmt.Sprintf("a Transport counts only calls: for %q, use quota.Quota.Do", unit))
		}
	}
	return nil
}

// Stats adds up the figures of all hosts and routes, as [quota.Quota.Stats] defines them. A
// request is Running until its response's header arrives. It has Failed if it was
// sent and ended in an error or a refusal; any other response is Completed.
func (t *Transport) Stats() sluice.Stats { return t.hosts.totals.Stats() }

// CloseIdleConnections calls that method of Base, if it has one.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// Close fails waiting and later requests with [sluice.ErrClosed]. It leaves Base
// alone, and so the requests already sent. Close may be called more than once.
func (t *Transport) Close() { t.hosts.close() }
