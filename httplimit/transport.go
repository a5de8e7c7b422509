package httplimit

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/httplimit/internal/advice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/keeper"
	"github.com/sluice/sluice/internal/retry"
	"github.com/sluice/sluice/quota"
)

// TransportConfig configures a [Transport]. It needs Limit or Limits.
type TransportConfig struct {
	// Base sends the requests. Nil: [http.DefaultTransport].
	Base http.RoundTripper
	// Limit is each host's own limit.
	Limit sluice.Limit
	// Limits takes the place of Limit, for several at once. It may limit only
	// [quota.Calls]: for tokens, use [quota.Quota.Do].
	Limits quota.Limits
	// Key divides a host's count and pause, such as by route or by account. Nil, or
	// an empty result: the host's own. A Store sees only a hash of the result.
	Key func(*http.Request) string
	// Margin allows for requests that reach the server later than others, as in
	// [quota.Config]. 0 means the default given there, and a negative one none.
	Margin time.Duration
	// Adaptive makes the limit a ceiling, and learns each host's real one from its
	// refusals and its latency.
	Adaptive bool
	// Store shares the counts and pauses with other processes. Nil: they stay in
	// this Transport. While a Store fails, nothing is sent. The caller closes it.
	//
	// A Store of your own shares only the counts, and has no Margin.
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
// A refusal (a 429, 503 or 529, or a 403 that names a time) pauses its host for
// the time that [ParseRetryAfter] reads. If it names none, the pause is one
// interval, then a second, doubling up to a minute while the refusals go on; with
// Adaptive, the rate falls instead. When any other response says how many calls
// are left, no more are sent before the reset. A request whose deadline falls
// within a pause fails at once.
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
	attempts int
	maxPause time.Duration
	hosts    hosts

	completed, failed atomic.Uint64
}

// NewTransport returns a Transport, which the caller must close. Errors wrap
// [sluice.ErrInvalid].
func NewTransport(c TransportConfig) (*Transport, error) {
	limits, err := c.limits()
	if err != nil {
		return nil, err
	}
	t := &Transport{base: c.Base, key: c.Key, attempts: c.Attempts, maxPause: retry.Policy{MaxPause: c.MaxPause}.Longest()}
	if t.base == nil {
		t.base = http.DefaultTransport
	}
	t.hosts.plan, err = keeper.NewPlan(keeper.Config{
		Limits: limits, Store: c.Store, AnyStore: true, Margin: c.Margin, Adaptive: c.Adaptive, Attempts: c.Attempts, MaxPause: t.maxPause,
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (c TransportConfig) limits() (quota.Limits, error) {
	if len(c.Limits) == 0 {
		return quota.Limits{quota.Calls: {c.Limit}}, usable(c.Limit)
	}
	if c.Limit != (sluice.Limit{}) {
		return nil, check.Invalid("Limits", "set it or Limit, not both")
	}
	for unit := range c.Limits {
		if unit != quota.Calls {
			return nil, check.Invalid("Limits", fmt.Sprintf("a Transport counts only calls: for %q, use quota.Quota.Do", unit))
		}
	}
	return c.Limits, nil
}

// RoundTrip waits for the host's limits, then sends the request.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		closeBody(req)
		return nil, check.Invalid("Request.URL", "nil")
	}
	key := t.keyOf(req)
	var history adapt.History
	for attempt := 1; ; attempt++ {
		host, grant, err := t.acquire(req, key, attempt > 1)
		if err != nil {
			closeBody(req)
			if attempt > 1 { // only a request that was sent can fail
				t.failed.Add(1)
			}
			return nil, err
		}
		resp, err := t.send(req, grant)
		if err != nil || resp == nil { // http.Client explains a Base that returns neither
			t.failed.Add(1)
			return nil, err
		}
		wait, refused := report(resp, host, grant, &history)
		if !refused {
			t.completed.Add(1)
			return resp, nil
		}
		deadline, limited := req.Context().Deadline()
		inTime := wait <= t.maxPause && (!limited || host.Paused() < time.Until(deadline))
		if attempt < t.attempts && inTime && repeatable(req, resp.StatusCode) {
			if again := rewind(req); again != nil {
				discard(resp)
				req = again
				continue
			}
		}
		t.failed.Add(1)
		return resp, nil
	}
}

func (t *Transport) acquire(req *http.Request, key string, again bool) (*keeper.Keeper, *keeper.Grant, error) {
	for {
		host, err := t.hosts.get(key)
		if err != nil {
			return nil, nil, err
		}
		grant, err := host.Acquire(req.Context(), keeper.Request{Retry: again})
		if !errors.Is(err, keeper.ErrRetired) {
			return host, grant, err
		}
		runtime.Gosched() // the sweeper is about to delete it
	}
}

// send hands the request to Base, and ends the grant if no response comes.
//
// A request that has to dial first can leave far later than any Margin, and then
// reach the server just before the next ones, which find the connection open. So
// the grant is told when it asks for a connection, and when it has one.
func (t *Transport) send(req *http.Request, grant *keeper.Grant) (resp *http.Response, err error) {
	traced := new(struct { // one allocation for both
		req   http.Request
		trace httptrace.ClientTrace
	})
	traced.trace.GetConn = func(string) { grant.Dialing() }
	traced.trace.GotConn = func(c httptrace.GotConnInfo) { grant.Departed(!c.Reused) }
	traced.req = *req.WithContext(httptrace.WithClientTrace(req.Context(), &traced.trace))
	defer func() {
		if resp == nil || err != nil { // also if Base panics
			grant.Ignore()
		} else if resp.Request == &traced.req {
			resp.Request = req
		}
	}()
	return t.base.RoundTrip(&traced.req)
}

// report ends a grant with what its response says. For a refusal it returns the
// wait that was named, if any.
func report(resp *http.Response, host *keeper.Keeper, grant *keeper.Grant, history *adapt.History) (wait time.Duration, refused bool) {
	if resp.Close {
		grant.HungUp()
	}
	wait, asked := ParseRetryAfter(resp)
	switch status := resp.StatusCode; {
	case asked && status >= http.StatusBadRequest:
		grant.Refused(keeper.Refusal{After: max(wait, 1), History: history}) // a wait of 0 would mean that none was named
		return wait, true
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable, status == advice.StatusOverloaded:
		grant.Refused(keeper.Refusal{History: history})
		return 0, true
	case asked: // a redirect
		host.Pause(wait)
	default:
		advice.Remaining(resp.Header, grant.Remaining)
	}
	if resp.StatusCode >= http.StatusInternalServerError {
		grant.Ignore()
	} else {
		grant.Accepted()
	}
	return 0, false
}

// Stats adds up the figures of all hosts, as [quota.Quota.Stats] defines them. A
// request is Running until its response's header arrives. It has Failed if it was
// sent and ended in an error or a refusal; any other response is Completed.
func (t *Transport) Stats() sluice.Stats {
	s := t.hosts.stats()
	s.Completed, s.Failed = t.completed.Load(), t.failed.Load()
	return s
}

// CloseIdleConnections calls that method of Base, if it has one.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// Close fails waiting and later requests with [sluice.ErrClosed]. It leaves Base
// alone, and so the requests already sent. Close may be called more than once.
func (t *Transport) Close() { t.hosts.close() }
