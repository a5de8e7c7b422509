package httplimit

import (
	"net/http"
)

// repeatable reports whether req is safe to send again after a refusal. Only a
// 429 promises that the server did nothing.
func repeatable(req *http.Request, status int) bool {
	return (!hasBody(req) || req.GetBody != nil) && (status == http.StatusTooManyRequests || idempotent(req))
}

func idempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	// As in net/http, a header that is there counts even if it is nil, and so is not sent.
	_, keyed := req.Header["Idempotency-Key"]
	_, xKeyed := req.Header["X-Idempotency-Key"]
	return keyed || xKeyed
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
