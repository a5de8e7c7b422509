package httplimit

import (
	"cmp"
	"errors"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"time"

	"github.com/sluice/sluice/httplimit/internal/advice"
	"github.com/sluice/sluice/internal/adapt"
	"github.com/sluice/sluice/internal/check"
	"github.com/sluice/sluice/internal/keeper"
)

// RoundTrip waits for the limits of the request's host and route, then sends it.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		closeBody(req)
		return nil, check.Invalid("Request.URL", "nil")
	}
	to, totals := t.destinationOf(req), &t.hosts.totals
	var history adapt.History
	var try keeper.Request
	for attempt := 1; ; attempt++ {
		k, grant, err := t.acquire(req, &to, try)
		if err != nil {
			closeBody(req)
			if attempt > 1 { // only a request that was sent can fail
				totals.Failed.Add(1)
			}
			return nil, err
		}
		resp, status, err := t.send(req, k, grant)
		if err != nil || resp == nil { // http.Client explains a Base that returns neither
			totals.Failed.Add(1)
			return nil, err
		}
		wait, refused := advice.Refusal(status, resp.Header)
		if !refused {
			accept(resp, wait, k, grant)
			totals.Completed.Add(1)
			return resp, nil
		}
		verdict := grant.Refused(keeper.Refusal{After: wait, Wide: isGlobal(resp.Header), History: &history})

		var again *http.Request
		if attempt < t.attempts && repeatable(req, status) && t.canWait(req, k, wait) {
			again = rewind(req)
		}
		if again == nil {
			totals.Failed.Add(1)
			return resp, nil
		}
		discard(resp)
		req, try = again, keeper.Request{Retry: true, BackOfLine: verdict.Behind > 0}
	}
}

// acquire waits on the request's Keeper, which is its route's or else its host's.
func (t *Transport) acquire(req *http.Request, to *destination, r keeper.Request) (*keeper.Keeper, *keeper.Grant, error) {
	for {
		var grant *keeper.Grant
		k, err := t.hosts.get(to)
		if err == nil {
			grant, err = k.Acquire(req.Context(), r)
		}
		if !errors.Is(err, keeper.ErrRetired) {
			return k, grant, err
		}
		runtime.Gosched() // the sweeper is about to delete it
	}
}

// send hands the request to Base, and returns the response with the status that it counts as.
// If there is no response, it ends the grant.
func (t *Transport) send(req *http.Request, k *keeper.Keeper, grant *keeper.Grant) (resp *http.Response, status int, err error) {
	defer func() {
		if status == 0 { // also after a panic
			grant.Ignore()
		}
	}()
	ctx := req.Context()
	traced := new(struct { // one allocation for both
		req   http.Request
		trace httptrace.ClientTrace
	})
	traced.trace.GotConn = func(httptrace.GotConnInfo) { k.Depart(ctx) }
	traced.req = *req.WithContext(httptrace.WithClientTrace(ctx, &traced.trace))
	resp, err = t.base.RoundTrip(&traced.req)
	if err != nil || resp == nil {
		return nil, 0, err
	}
	if resp.Request == &traced.req {
		resp.Request = req
	}
	status = t.statusOf(resp)
	if k.CapsInFlight() && resp.Body != nil && resp.Body != http.NoBody {
		whenDone(ctx, resp, grant.KeepInFlight())
	}
	return resp, status, nil
}

// statusOf returns the status that resp counts as, which is not 0.
func (t *Transport) statusOf(resp *http.Response) int {
	status := cmp.Or(resp.StatusCode, http.StatusOK)
	if t.refused == nil || status < http.StatusBadRequest || status == http.StatusTooManyRequests {
		return status
	}
	if t.refused(resp, peek(resp)) {
		return http.StatusTooManyRequests
	}
	return status
}

// accept ends the grant of a response that is no refusal. wait is what a redirect asks for.
func accept(resp *http.Response, wait time.Duration, k *keeper.Keeper, grant *keeper.Grant) {
	if wait > 0 {
		k.Pause(wait)
	} else if hint, ok := advice.Scarcest(resp.Header); ok {
		grant.Heed(hint)
	}
	if resp.StatusCode >= http.StatusInternalServerError {
		grant.Ignore()
	} else {
		grant.Accepted()
	}
}

// isGlobal reports whether a refusal says that it is about the whole host, as Discord's may.
func isGlobal(h http.Header) bool {
	return strings.EqualFold(h.Get("X-Ratelimit-Global"), "true") || strings.EqualFold(h.Get("X-Ratelimit-Scope"), "global")
}

// canWait reports whether a request that was told to wait so long could still be tried again.
func (t *Transport) canWait(req *http.Request, k *keeper.Keeper, wait time.Duration) bool {
	deadline, limited := req.Context().Deadline()
	return wait <= t.maxPause && (!limited || k.Paused() < time.Until(deadline))
}
