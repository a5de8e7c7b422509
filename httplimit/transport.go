package httplimit

import (
	"cmp"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/arith"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/meter"
)

// TransportConfig configures a [Transport].
type TransportConfig struct {
	// Base sends the requests. Nil: [http.DefaultTransport].
	Base http.RoundTripper
	// Limit is each host's own limit, and is required.
	Limit sluice.Limit
	// Store keeps the counts. Nil: the Transport's own, in memory. While a Store
	// fails, nothing is sent; see [sluice.KeyLimiter]. The caller closes it.
	Store sluice.Store
	// Attempts is the most tries of one request. 0 means 1: no retries.
	Attempts int
	// MaxPause is the longest that a host is paused. 0 means an hour.
	MaxPause time.Duration
}

// Transport is an [http.RoundTripper] that paces the requests to each host, in
// arrival order. A host is a name and a port; ports 80 and 443 count as one.
//
// When a response asks us to stay away (see [ParseRetryAfter]), nothing new goes
// from this Transport to that host for so long, or for MaxPause if that is less.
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
	attempts int
	maxPause time.Duration
	own      *meter.Store // nil if the caller gave one
	hosts    hosts
}

// NewTransport returns a Transport, which the caller must close. Errors wrap
// [sluice.ErrInvalid].
func NewTransport(c TransportConfig) (*Transport, error) {
	err := cmp.Or(check.Limit(c.Limit), check.NotNegative("Attempts", c.Attempts), check.NotNegative("MaxPause", c.MaxPause))
	if err != nil {
		return nil, err
	}
	t := &Transport{base: c.Base, attempts: c.Attempts, maxPause: cmp.Or(c.MaxPause, time.Hour)}
	if t.base == nil {
		t.base = http.DefaultTransport
	}
	if c.Store == nil {
		if t.own, err = meter.NewStore(meter.StoreConfig{}); err != nil {
			return nil, err
		}
		c.Store = t.own
	}
	t.hosts.Store, t.hosts.limit, t.hosts.busy = c.Store, c.Limit, map[string]*host{}
	return t, nil
}

// RoundTrip waits for the host's limit, then sends the request.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		closeBody(req)
		return nil, check.Invalid("Request.URL", "nil")
	}
	key := hostKey(req.URL)
	for attempt := 1; ; attempt++ {
		if err := t.hosts.wait(req.Context(), key); err != nil {
			closeBody(req)
			return nil, err
		}
		resp, err := t.base.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		if resp.StatusCode < http.StatusBadRequest {
			return resp, nil
		}
		pause, asked := ParseRetryAfter(resp)
		again := attempt < t.attempts && repeatable(req, resp, asked)
		if again && !asked {
			pause = t.backoff(attempt)
		}
		if pause > 0 {
			t.hosts.pause(key, min(pause, t.maxPause))
		}
		if !again || pause > t.maxPause {
			return resp, nil
		}
		if deadline, ok := req.Context().Deadline(); ok && pause >= time.Until(deadline) {
			return resp, nil
		}
		if req = rewind(req); req == nil {
			return resp, nil
		}
		discard(resp)
	}
}

// backoff is the pause before a retry when the server named none: one interval of
// the rate, doubled with each try.
func (t *Transport) backoff(attempt int) time.Duration {
	rate := t.hosts.limit.Rate
	d, _ := arith.MulDiv(int64(rate.Per), 1<<min(attempt-1, 62), 0, int64(rate.N))
	return min(time.Duration(d), t.maxPause)
}

// CloseIdleConnections calls that method of Base, if it has one.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// Close fails waiting and later requests with [sluice.ErrClosed]. It leaves Base
// alone, and so the requests already sent. Close may be called more than once.
func (t *Transport) Close() {
	t.hosts.close()
	if t.own != nil {
		t.own.Close()
	}
}

// hostKey gives every spelling of a host one key, and allocates for no usual one.
func hostKey(u *url.URL) string {
	key := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), ":443"), ":80")
	if colon := strings.IndexByte(key, ':'); colon > 0 && key[colon-1] == '.' {
		return key[:colon-1] + key[colon:]
	}
	return strings.TrimSuffix(key, ".")
}

// repeatable reports whether resp is a refusal after which req is safe to send
// again. Only a 429 promises that the server did nothing.
func repeatable(req *http.Request, resp *http.Response, asked bool) bool {
	if hasBody(req) && req.GetBody == nil {
		return false
	}
	return resp.StatusCode == http.StatusTooManyRequests ||
		(asked || resp.StatusCode == http.StatusServiceUnavailable) && idempotent(req)
}

func idempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return req.Header["Idempotency-Key"] != nil || req.Header["X-Idempotency-Key"] != nil // as in net/http
}

// rewind returns req with a fresh body, or nil if it cannot have one.
func rewind(req *http.Request) *http.Request {
	if !hasBody(req) {
		return req
	}
	body, err := req.GetBody()
	if err != nil {
		return nil
	}
	req = new(*req)
	req.Body = body
	return req
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func closeBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}

// discard reads a body that is known to be short, so that its connection can be
// used again.
func discard(resp *http.Response) {
	if resp.Body == nil {
		return
	}
	if resp.ContentLength > 0 && resp.ContentLength <= 4<<10 {
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	resp.Body.Close()
}
